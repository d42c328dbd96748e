"""The service's own metrics. Ray exports them by node; `collect` joins all the nodes'."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

import httpx
import ray
from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray.util.metrics import Counter, Gauge, Histogram

from vlmserve.processors.messages import Finished, Job
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import Result

SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300, 600]
KEPT = ("ray_vlmserve_", "ray_vllm_", "ray_serve_", "ray_node_")


@dataclass
class Trace:
    """What is known of one request. Every label is one of ours, never a caller's text."""

    model: str = "none"
    task: str = "none"
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    error: ServeError | None = None


TRACE: ContextVar[Trace] = ContextVar("trace")


class Metrics:
    def __init__(self) -> None:
        request, work = ("endpoint", "model", "task"), ("model", "task")
        staged = (*work, "stage")
        self.requests = Counter("vlmserve_requests", "Requests answered", (*request, "status"))
        self.errors = Counter("vlmserve_errors", "Errors sent", (*request, "stage", "code"))
        self.latency = Histogram("vlmserve_request_seconds", "Time to answer", SECONDS, request)
        self.stages = Histogram("vlmserve_stage_seconds", "Time in a stage", SECONDS, staged)
        self.answers = Counter("vlmserve_answers", "Answers, by how they ended", (*work, "outcome"))
        self.tokens = Counter("vlmserve_tokens", "Tokens read and written", (*work, "kind"))
        self.pixels = Counter("vlmserve_pixels", "Pixels of the originals", work)
        self.pages = Counter("vlmserve_pages", "Pages of documents", ("model", "status"))
        self.queued = Gauge("vlmserve_queued_requests", "Requests that the ingress holds")
        self.queued_bytes = Gauge("vlmserve_queued_bytes", "Bytes that the ingress holds")

    def holding(self, requests: int, size: int) -> None:
        self.queued.set(requests)
        self.queued_bytes.set(size)

    def begin(self, job: Job) -> None:
        trace, names = TRACE.get(), {call.task.name for call in job.calls} or {"chat"}
        trace.model, trace.task = job.model, names.pop() if len(names) == 1 else "several"

    def passed(self, finished: Finished, parsing_seconds: float) -> None:
        """One job went through all the stages."""
        trace, generated = TRACE.get(), finished.generated
        work = {"model": trace.model, "task": trace.task}
        for stage, spent in (generated.seconds | {"postprocess": parsing_seconds}).items():
            trace.seconds[stage] += spent
            self.stages.observe(spent, work | {"stage": stage})
        for kind, count in generated.usage:
            if count:
                self.tokens.inc(count, work | {"kind": kind.removesuffix("_tokens")})
        if frame := generated.frame:
            self.pixels.inc(frame.size.width * frame.size.height, work)
        for completion, result in zip(generated.completions, finished.results, strict=True):
            self.answers.inc(1, work | {"outcome": _outcome(completion.finish_reason, result)})

    def answered(self, endpoint: str, status: int, seconds: float) -> None:
        trace = TRACE.get()
        request = {"endpoint": endpoint, "model": trace.model, "task": trace.task}
        self.requests.inc(1, request | {"status": str(status)})
        self.latency.observe(seconds, request)
        if trace.error:
            self.errors.inc(1, request | {"stage": trace.error.stage, "code": trace.error.code})


def _outcome(reason: str, result: Result | None) -> str:
    whole = "unparseable" if result and result.partial else "whole"
    return {"length": "cut", "repetition": "looped"}.get(reason, whole)


async def collect() -> bytes:
    """Every node's series, as one page. A node that does not answer is left out."""
    nodes = [node for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
    places = ((node["NodeManagerAddress"], node["MetricsExportPort"]) for node in nodes)
    urls = [httpx.URL(scheme="http", host=host, port=port) for host, port in places]
    headers = get_auth_headers_if_auth_enabled({})
    async with httpx.AsyncClient(headers=headers, trust_env=False) as client:
        replies = await asyncio.gather(*map(client.get, urls), return_exceptions=True)
    pages = [r.text for r in replies if isinstance(r, httpx.Response) and r.is_success]
    return await asyncio.to_thread(generate_latest, _Joined(pages))


@dataclass
class _Joined:
    pages: Iterable[str]

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for page in self.pages:
            # Ray puts its own prefix on every name.
            wanted = (line for line in page.split("\n") if any(k in line[:24] for k in KEPT))
            text = "\n".join(line.replace("ray_vlmserve_", "vlmserve_", 1) for line in wanted)
            for family in text_string_to_metric_families(text):
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        yield from families.values()
