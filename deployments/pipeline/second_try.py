"""A page that loops, fills the context or cannot be parsed is generated once more."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from vlmserve.processors.messages import Finished, Job
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import Result, Usage

# Enough to leave a rut that greedy decoding fell into. Seeded, so a page always reads the same.
SECOND_TRY = {"temperature": 0.6, "top_p": 0.95, "seed": 1}


async def with_second_try(run: Callable[[Job], Awaitable[Finished]], job: Job) -> Finished:
    first = await run(job)
    frame, results = first.generated.frame, first.results
    again = [n for n, c in enumerate(job.calls) if c.task.reads_page and not _merit(results[n])[0]]
    if not again or "max_tokens" in job.sampling or (frame and frame.fault):
        return first
    calls = tuple(job.calls[n] for n in again)
    try:
        second = await run(replace(job, calls=calls, sampling={**job.sampling, **SECOND_TRY}))
    except ServeError:
        return first
    completions, parsed = list(first.generated.completions), list(first.parsed)
    for new, n in enumerate(again):
        if _merit(second.results[new]) > _merit(results[n]):
            completions[n], parsed[n] = second.generated.completions[new], second.parsed[new]
    more = dict(second.generated.usage)
    usage = Usage(**{kind: count + more[kind] for kind, count in first.generated.usage})
    return Finished(replace(first.generated, completions=tuple(completions), usage=usage), parsed)


def _merit(result: Result | None) -> tuple[bool, int]:
    """Whether it is whole, and how many different words it has."""
    assert result
    return not result.partial, len(set((result.text or "").split()))
