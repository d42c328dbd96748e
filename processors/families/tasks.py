"""What a model's tasks are: their names and inputs, and how their answers are parsed."""

from collections.abc import Sequence
from typing import ClassVar

from vlmserve.processors.families.spec import Spec
from vlmserve.processors.messages import Completion, Frame, Parsed, Task, TaskCall
from vlmserve.processors.tokens import loops
from vlmserve.protocol.errors import ServeError, quote, unknown
from vlmserve.protocol.tasks import Box, Size


class TaskSet:
    """As it stands, it has no tasks, which suits a chat model."""

    listed: ClassVar[tuple[Task, ...]] = ()
    parses_quickly: ClassVar[bool] = False  # in about a microsecond a token, with no more imports
    # Patterns: how an answer gives a place, and what in it is not text.
    coordinates: ClassVar[bytes] = rb"(?:<loc_\d+>)+"
    markup: ClassVar[bytes] = rb"</?\w+>"

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def find(self, name: str) -> tuple[Task, str] | None:
        """The listed task that a name stands for, and any input written after it."""
        for task in self.listed:
            if name == task.name:
                return task, ""
            if task.token and name.startswith(task.token):
                return task, name.removeprefix(task.token)
        return None

    def improvise(self, name: str, text: str) -> TaskCall | None:
        """An unlisted task, for models whose fine-tunes bring their own."""
        return None

    def call(self, name: str, text: str = "", region: Box | None = None) -> TaskCall:
        """Check a task and its input."""
        found = self.find(name)
        if found is None:
            call = self.improvise(name, text)
            if call is None:
                raise unknown_task(name, self.listed)
            if region:
                raise bad_task(
                    f"{quote(name)} is not a listed task, so write its region into `text`, "
                    "as four <loc_N> tokens."
                )
            return call
        task, inline = found
        name = name.removesuffix(inline)
        if inline.strip() and text:
            raise bad_task(f"{name} has input both in `task` and in `text`. Give it once.")
        return self._checked(TaskCall(task, name, (text or inline).strip(), region))

    def recognise(self, text: str) -> TaskCall | None:
        """The task that a chat message asks for, so that its answer can be parsed."""
        return self.known_prompt(text)

    def known_prompt(self, text: str) -> TaskCall | None:
        for task in self.listed:
            before, takes_input, after = task.prompt.strip().partition("{}")
            around = takes_input and before and text.startswith(before) and text.endswith(after)
            if around or (text and text == before):
                given = text[len(before) :].removesuffix(after)
                return TaskCall(task, task.token or task.name, given)
        return None

    def instruction(self, call: TaskCall, size: Size) -> str:
        return call.task.prompt.replace("{}", call.text)

    def loop_start(self, call: TaskCall, text: bytes, ended: bool) -> int | None:
        """Where the answer begins to repeat itself without end, if it does."""
        return loops.find(text, self.coordinates, drifting=call.task.reads_page, ended=ended)

    def parse(self, call: TaskCall, completion: Completion, frame: Frame) -> Parsed:
        return Parsed(completion.text.strip())

    def _checked(self, call: TaskCall) -> TaskCall:
        takes = call.task.takes
        given = [kind for kind, value in (("text", call.text), ("region", call.region)) if value]
        if extra := next((kind for kind in given if kind != takes), None):
            others = ", ".join(other.name for other in self.listed if other.takes == extra)
            instead = f", or use one of: {others}" if others else ""
            raise bad_task(f"{call.name} takes no `{extra}` here. Leave it out{instead}.")
        if takes and not given:
            example = "[x1, y1, x2, y2], in pixels" if takes == "region" else '"a red car"'
            raise bad_task(f"{call.name} needs `{takes}`, such as {example}.")
        return call


def bad_task(message: str) -> ServeError:
    return ServeError(message, code="bad_task")


def unknown_task(name: str, tasks: Sequence[Task]) -> ServeError:
    if not tasks:
        why = "This model has no tasks. Call /v1/chat/completions."
        return ServeError(why, code="unknown_task")
    names = [task.name for task in tasks] + [task.token for task in tasks if task.token]
    return ServeError(unknown("task", name, names), code="unknown_task")
