"""The request of /v1/tasks."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from vlmserve.protocol.strict import Strict
from vlmserve.protocol.tasks import Box


class TaskItem(Strict):
    task: str = Field(min_length=1, max_length=100_000, examples=["<OD>"])
    text: str = Field(
        default="", max_length=100_000, description="The input of a task that takes text"
    )
    region: Box | None = Field(default=None, description="x1, y1, x2, y2, in pixels")

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, data: Any) -> Any:
        return {"task": data} if isinstance(data, str) else data


class TasksRequest(TaskItem):
    image: str | bytes = Field(description="An http(s) or data URL; in a form, also a file")
    task: str = Field(default="", max_length=100_000, examples=["<OD>"])
    tasks: list[TaskItem] = Field(default=[], description="Several tasks, in place of `task`")
    model: str | None = Field(default=None, description="By default, the first that has the tasks")
    max_tokens: PositiveInt | None = None
    format: Literal["vlmserve", "florence"] = "vlmserve"

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.task) == bool(self.tasks):
            raise ValueError('Give either `task`, such as "caption", or a list of `tasks`')
        if self.tasks and (self.text or self.region):
            raise ValueError("With `tasks`, put `text` and `region` inside each task")
        return self
