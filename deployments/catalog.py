"""The configured models: pinned to their files, found by name or by task."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from vlmserve.deployments.config import ModelConfig
from vlmserve.processors.families.base import Model
from vlmserve.processors.families.checkpoint import Checkpoint
from vlmserve.processors.families.prompter import Prompter
from vlmserve.processors.families.registry import family_of
from vlmserve.processors.families.spec import Setup
from vlmserve.processors.families.tasks import unknown_task
from vlmserve.processors.messages import PAGE_TASKS, TaskCall
from vlmserve.protocol.errors import ServeError, unknown


@dataclass(frozen=True)
class ServedModel(Model):
    config: ModelConfig

    @classmethod
    def resolve(cls, config: ModelConfig) -> "ServedModel":
        """Done once, so that every stage and replica loads the same commit."""
        checkpoint = Checkpoint(config.source, config.revision).pinned()
        tokenizer = Checkpoint(config.tokenizer).pinned() if config.tokenizer else checkpoint
        setup = Setup(checkpoint, tokenizer, config.engine.get("max_model_len"), config.max_pixels)
        model = cls(family_of(setup), setup, config)
        model.spec.check()
        return model

    @cached_property
    def prompter(self) -> Prompter:
        if self.family.prompter:
            return self.family.prompter(self.spec)
        os.environ["VLLM_TARGET_DEVICE"] = "cpu"  # this node may have no GPU, and needs none
        from vlmserve.deployments.engine.renderer import Renderer  # imports vLLM

        return Renderer(self)

    @property
    def name(self) -> str:
        return self.config.label

    @property
    def deployment(self) -> str:
        return "Engine-" + re.sub(r"[^A-Za-z0-9.-]", lambda c: f"_{ord(c[0]):x}", self.name)


class Catalog:
    def __init__(self, models: Iterable[ServedModel]) -> None:
        self.models = list(models)
        # A source may be served twice; then it means the first, unless it is another's name.
        self._by_name = {model.config.source: model for model in reversed(self.models)} | {
            name: model for model in self.models for name in (model.name, *model.config.aliases)
        }

    def __getitem__(self, name: str) -> ServedModel:
        if name not in self._by_name:
            names = [model.name for model in self.models]
            raise ServeError(unknown("model", name, names), 404, "model_not_found")
        return self._by_name[name]

    def for_documents(self, name: str | None) -> tuple[ServedModel, TaskCall]:
        """The model, with its best task for reading a page."""
        if name is None or (name.startswith("mistral-ocr") and name not in self._by_name):
            if not any(model.tasks.find("layout") for model in self.models):
                raise ServeError(
                    "No model here has the task `layout`. Serve granite-docling or dots.ocr, or "
                    "name a model that has `ocr`; GET /v1/models lists them.",
                    404,
                    "model_not_found",
                )
            name = self.for_tasks(None, ["layout"]).name
        model = self[name]
        for task in PAGE_TASKS:
            if model.tasks.find(task):
                return model, model.tasks.call(task)
        raise ServeError(
            f"{model.name} cannot read pages. GET /v1/models lists each model's tasks."
        )

    def for_chat(self, name: str | None, text: str, images: bool) -> ServedModel:
        """The named model, or the first that suits: one that knows the task, if the text is one."""
        if name is not None:
            return self[name]

        def suits(model: ServedModel) -> tuple[bool, bool]:
            if not images:
                return not model.spec.needs_image, not model.tasks.listed
            return model.spec.sees, bool(model.tasks.find(text) or model.tasks.known_prompt(text))

        return max(self.models, key=suits)

    def for_tasks(self, name: str | None, tasks: Sequence[str]) -> ServedModel:
        """The named model, or the first that lists all the tasks, or else can improvise them."""
        candidates = self.models if name is None else [self[name]]
        for model in candidates:
            if all(model.tasks.find(task) for task in tasks):
                return model

        def can(model: ServedModel, task: str) -> bool:
            return bool(model.tasks.find(task) or model.tasks.improvise(task, ""))

        for model in candidates:
            if all(can(model, task) for task in tasks):
                return model
        for task in tasks:
            if not any(can(model, task) for model in candidates):
                raise unknown_task(task, [t for model in candidates for t in model.tasks.listed])
        raise ServeError(
            "No one model has all these tasks. Send them apart; GET /v1/models lists each model's."
        )
