"""GET /health, /metrics and /v1/models. None calls an Engine, so none wakes one."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from vlmserve.deployments.cluster import metrics
from vlmserve.deployments.cluster.health import State
from vlmserve.deployments.http.context import context_of

router = APIRouter()


class Health(BaseModel):
    status: Literal["ok", "unavailable"]
    models: dict[str, State]


@router.get("/health", responses={503: {"model": Health}})
async def health(request: Request, response: Response) -> Health:
    """200 when every model is ready or idle."""
    states = await context_of(request).pipeline.states.current()
    healthy = all(state in ("ready", "idle") for state in states.values())
    response.status_code = 200 if healthy else 503
    return Health(status="ok" if healthy else "unavailable", models=states)


@router.get("/metrics", response_class=PlainTextResponse)
async def show_metrics() -> Response:
    """The whole service's series, a few seconds old."""
    return Response(await metrics.collect(), media_type="text/plain; version=0.0.4")


@router.get("/v1/models")
async def list_models(request: Request) -> dict[str, Any]:
    """The models and their tasks, in OpenAI's shape."""
    data = [
        {
            "id": model.name,
            "object": "model",
            "created": 0,
            "owned_by": "vlmserve",
            "source": model.config.source,
            "revision": model.setup.checkpoint.revision,
            "aliases": model.config.aliases,
            "family": model.family.name,
            "reads_images": model.spec.sees,
            "reads_documents": any(task.reads_page for task in model.tasks.listed),
            "tasks": [
                {"name": t.name, "token": t.token, "input": t.takes, "markdown": t.writes_markdown}
                for t in model.tasks.listed
            ],
        }
        for model in context_of(request).catalog.models
    ]
    return {"object": "list", "data": data}
