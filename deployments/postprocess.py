"""Postprocess: a Generation's tokens become results, in pixels of the original."""

from collections.abc import Sequence

from deployments.catalog import Catalog, Model
from deployments.stage import Stage
from processors.decoding import text_of
from processors.messages import Generation, Outcome
from processors.results import Result


class Postprocess(Stage):
    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()
        self.catalog = Catalog(models)

    async def __call__(self, generation: Generation) -> Outcome:
        family = self.catalog[generation.model].family
        results = []
        for answer in generation.answers:
            reading = family.postprocess(answer, generation.size)
            results.append(
                Result(
                    task=answer.ask.name,
                    text=reading.text,
                    regions=reading.regions,
                    finish_reason=answer.finish_reason,
                    partial=answer.finish_reason != "stop" or not reading.understood,
                    raw=text_of(answer.tokens),
                )
            )
        return Outcome(generation.size, tuple(results), generation.usage)
