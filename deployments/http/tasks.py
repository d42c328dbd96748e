"""POST /v1/tasks: one image, one or more tasks, parsed results."""

from typing import Any, Literal, Self

from fastapi import APIRouter, Request, Response
from pydantic import Field, PositiveInt, model_validator

from deployments.http import bodies, replies
from deployments.http.context import context_of
from processors.errors import ServeError, over_limit
from processors.florence_tasks import microsoft_key, microsoft_value
from processors.messages import Job, Wanted
from processors.results import Box, TasksReply
from processors.strict import Strict

router = APIRouter()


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


@router.post(
    "/v1/tasks",
    response_model=TasksReply,
    openapi_extra=bodies.documented(TasksRequest, "application/json", "multipart/form-data"),
)
async def run_tasks(request: Request) -> Response:
    """Run one or more tasks on an image."""
    context = context_of(request)
    body = await bodies.read(request, TasksRequest)
    items = body.tasks or [body]
    if len(items) > context.config.limits.tasks:
        raise over_limit(
            f"The request has {len(items)} tasks", "tasks", context.config.limits.tasks
        )
    model = context.catalog.for_tasks(body.model, [item.task.strip() for item in items])
    asks = tuple(model.family.ask(item.task.strip(), item.text, item.region) for item in items)
    if body.format == "florence" and len({microsoft_key(ask.name) for ask in asks}) < len(asks):
        raise ServeError(
            'With "format": "florence", results are keyed by task, so a task cannot be repeated. '
            "Leave `format` out, or send the repeats apart."
        )

    sampling = {"max_tokens": body.max_tokens} if body.max_tokens else {}
    job = Job(model.name, (await context.source(body.image),), asks, sampling=sampling)
    outcome = await context.pipeline.run(job, Wanted(model.name))

    assert outcome.frame
    results = [finding.result for finding in outcome.findings if finding.result]
    reply: Any = TasksReply(
        model=model.name, image=outcome.frame.size, results=results, usage=outcome.usage
    )
    if body.format == "florence":
        reply = {microsoft_key(result.task): microsoft_value(result) for result in results}
    # Microsoft's shape has no place to say that an answer was cut.
    reasons = ",".join(result.finish_reason for result in results)
    return replies.json(reply, {"Finish-Reason": reasons})
