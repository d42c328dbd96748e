"""The real CPU worker, with a fault such as vLLM's own have had: one request crashes it."""

from vlmserve_models.patches.cpu_worker import EagerCPUWorker


class Worker(EagerCPUWorker):
    def execute_model(self, step):
        if any(request.sampling_params.seed == 666 for request in step.scheduled_new_reqs):
            raise ValueError("a limit that no one checked")
        return super().execute_model(step)
