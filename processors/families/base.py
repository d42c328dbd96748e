"""A family has three parts: what its models are, how they are prompted, and their tasks."""

from dataclasses import dataclass, fields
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

    def __getstate__(self) -> dict[str, object]:
        # Serve pickles a replica's arguments after its start too, when the parts are large.
        return {field.name: getattr(self, field.name) for field in fields(self)}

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
