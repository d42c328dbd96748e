"""The FastAPI application."""

from importlib import metadata

from fastapi import FastAPI

from deployments.http import errors, status, tasks
from deployments.http.context import Context


def create_api(context: Context) -> FastAPI:
    api = FastAPI(
        title="vlmserve",
        summary="Images and documents in; boxes, polygons, layout and Markdown out.",
        version=metadata.version("vlmserve"),
        redoc_url=None,
        responses={"default": {"model": errors.ErrorReply, "description": "An error"}},
    )
    api.state.context = context
    errors.install(api)
    for routes in (tasks, status):
        api.include_router(routes.router)
    return api
