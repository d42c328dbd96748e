"""Engine: one vLLM AsyncLLM per replica.

vLLM is imported inside the methods, because every stage imports this module and it takes seconds.
"""

import asyncio
import uuid

from deployments.catalog import Model
from deployments.stage import Stage
from processors.checkpoint import cannot_load
from processors.messages import Answer, Generation, Prompt, Query, Token
from processors.results import Usage


class Engine(Stage):
    async def __init__(self, model: Model, gpus: float) -> None:  # type: ignore[misc]
        from deployments.llm import start

        super().__init__()
        self.model = model
        self.vocabulary = model.family.vocabulary
        try:
            self.llm = start(model, gpus)
        except Exception as error:
            raise cannot_load(model.config.source, str(error)) from error

    async def __call__(self, prompt: Prompt) -> Generation:
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(self._answer(query)) for query in prompt.queries]
        answers, counts = zip(*(task.result() for task in running), strict=True)
        read = sum(len(query.tokenized.ids) for query in prompt.queries)
        usage = Usage(prompt_tokens=read, completion_tokens=sum(counts))
        return Generation(self.model.name, prompt.size, answers, usage)

    async def _answer(self, query: Query) -> tuple[Answer, int]:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        from vlmserve_models.inputs import engine_input

        params = SamplingParams(
            **query.sampling, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY
        )
        async for step in self.llm.generate(engine_input(query.tokenized), params, uuid.uuid4().hex):
            (output,) = step.outputs
        tokens = [
            Token(id_, self.vocabulary[id_], output.logprobs[n][id_].logprob if output.logprobs else None)
            for n, id_ in enumerate(output.token_ids)
            if id_ not in self.vocabulary.hidden
        ]
        reason = "stop" if output.finish_reason == "stop" else "length"
        return Answer(query.ask, tokens, reason), len(output.token_ids)

    async def check_health(self) -> None:
        await self.llm.check_health()

    def __del__(self) -> None:
        if hasattr(self, "llm"):
            self.llm.shutdown()
