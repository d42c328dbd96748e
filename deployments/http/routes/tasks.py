"""POST /v1/tasks: one image, one or more tasks, parsed results."""

from typing import Any

from fastapi import APIRouter, Response

from vlmserve.deployments.http import bodies, replies
from vlmserve.deployments.http.context import Context
from vlmserve.deployments.http.schemas.tasks import TasksRequest
from vlmserve.processors.families.florence.tasks import microsoft_key, microsoft_value
from vlmserve.processors.messages import Job
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import TasksReply

router = APIRouter()


@bodies.post(router, "/v1/tasks", bodies.JSON, bodies.FORM, reply=TasksReply)
async def run_tasks(context: Context, body: TasksRequest) -> Response:
    """Run one or more tasks on an image."""
    items = body.tasks or [body]
    context.limits.check("tasks", len(items), f"The request has {len(items)} tasks")
    model = context.catalog.for_tasks(body.model, [item.task.strip() for item in items])
    calls = tuple(model.tasks.call(item.task.strip(), item.text, item.region) for item in items)
    if body.format == "florence" and len({microsoft_key(call.name) for call in calls}) < len(calls):
        raise ServeError(
            'With "format": "florence", results are keyed by task, so a task cannot be repeated. '
            "Leave `format` out, or send the repeats apart."
        )

    sampling = {"max_tokens": body.max_tokens} if body.max_tokens else {}
    job = Job(model.name, (await context.source(body.image),), calls, sampling=sampling)
    finished = await context.pipeline.run(job)

    results, frame = list(filter(None, finished.results)), finished.generated.frame
    assert frame
    reply: Any = TasksReply(
        model=model.name, image=frame.size, results=results, usage=finished.generated.usage
    )
    if body.format == "florence":
        reply = {microsoft_key(result.task): microsoft_value(result) for result in results}
    # Microsoft's shape has no place to say that an answer was cut.
    reasons = ",".join(result.finish_reason for result in results)
    return replies.json(reply, {"Finish-Reason": reasons})
