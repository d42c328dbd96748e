"""The configured models: pinned to their files, found by name or by task."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from deployments.config import ModelConfig
from processors.checkpoint import Checkpoint
from processors.errors import ServeError, unknown
from processors.families import family_of
from processors.families.base import Family, Setup, unknown_task
from processors.messages import PAGE_TASKS, Ask


@dataclass(frozen=True)
class Model:
    config: ModelConfig
    setup: Setup
    family_class: type[Family]

    @classmethod
    def resolve(cls, config: ModelConfig) -> "Model":
        """Done once, so that every stage and replica loads the same commit."""
        checkpoint = Checkpoint(config.source, config.revision).pinned()
        tokenizer = Checkpoint(config.tokenizer).pinned() if config.tokenizer else checkpoint
        setup = Setup(checkpoint, tokenizer, config.engine.get("max_model_len"), config.max_pixels)
        family_class = family_of(setup)
        family_class(setup).check()
        return cls(config, setup, family_class)

    @cached_property
    def family(self) -> Family:
        return self.family_class(self.setup)

    @property
    def name(self) -> str:
        return self.config.label

    @property
    def deployment(self) -> str:
        return "Engine-" + re.sub(r"[^A-Za-z0-9.-]", lambda c: f"_{ord(c[0]):x}", self.name)


class Catalog:
    def __init__(self, models: Iterable[Model]) -> None:
        self.models = list(models)
        # A source may be served twice; then it means the first, unless it is another's name.
        self._by_name = {model.config.source: model for model in reversed(self.models)} | {
            name: model for model in self.models for name in (model.name, *model.config.aliases)
        }

    def __getitem__(self, name: str) -> Model:
        if name not in self._by_name:
            names = [model.name for model in self.models]
            raise ServeError(unknown("model", name, names), 404, "model_not_found")
        return self._by_name[name]

    def for_documents(self, name: str | None) -> tuple[Model, Ask]:
        """The model, with its best task for reading a page."""
        if name is None or (name.startswith("mistral-ocr") and name not in self._by_name):
            if not any(model.family.find_task("layout") for model in self.models):
                raise ServeError(
                    "No model here has the task `layout`. Serve granite-docling or dots.ocr, or "
                    "name a model that has `ocr`; GET /v1/models lists them.",
                    404,
                    "model_not_found",
                )
            name = self.for_tasks(None, ["layout"]).name
        model = self[name]
        for task in PAGE_TASKS:
            if model.family.find_task(task):
                return model, model.family.ask(task)
        raise ServeError(
            f"{model.name} cannot read pages. GET /v1/models lists each model's tasks."
        )

    def for_chat(self, name: str | None, text: str, images: bool) -> Model:
        """The named model, or the first that suits: one that knows the task, if the text is one."""
        if name is not None:
            return self[name]

        def suits(model: Model) -> tuple[bool, bool]:
            family = model.family
            if not images:
                return not family.needs_image, not family.tasks
            return family.sees, bool(family.find_task(text) or family.known_prompt(text))

        return max(self.models, key=suits)

    def for_tasks(self, name: str | None, tasks: Sequence[str]) -> Model:
        """The named model, or the first that lists all the tasks, or else can improvise them."""
        candidates = self.models if name is None else [self[name]]
        for model in candidates:
            if all(model.family.find_task(task) for task in tasks):
                return model

        def can(model: Model, task: str) -> bool:
            return bool(model.family.find_task(task) or model.family.improvise(task, ""))

        for model in candidates:
            if all(can(model, task) for task in tasks):
                return model
        for task in tasks:
            if not any(can(model, task) for model in candidates):
                raise unknown_task(task, [t for model in candidates for t in model.family.tasks])
        raise ServeError(
            "No one model has all these tasks. Send them apart; GET /v1/models lists each model's."
        )
