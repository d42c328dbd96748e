"""A family has three parts: what its models are, how they are prompted, and their tasks."""

from dataclasses import dataclass
from functools import cached_property

from vlmserve.processors.families.prompter import Prompter
from vlmserve.processors.families.spec import Setup, Spec
from vlmserve.processors.families.tasks import TaskSet


@dataclass(frozen=True)
class Family:
    name: str
    spec: type[Spec]
    prompter: type[Prompter] | None = None  # without one, vLLM's renderer makes the prompts
    tasks: type[TaskSet] = TaskSet


@dataclass(frozen=True)
class Model:
    """One checkpoint, with its family's parts. Each stage builds only those that it uses."""

    family: Family
    setup: Setup

    @cached_property
    def spec(self) -> Spec:
        return self.family.spec(self.setup)

    @cached_property
    def prompter(self) -> Prompter:
        assert self.family.prompter
        return self.family.prompter(self.spec)

    @cached_property
    def tasks(self) -> TaskSet:
        return self.family.tasks(self.spec)
