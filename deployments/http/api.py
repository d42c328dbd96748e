"""The FastAPI application."""

import os
from importlib import metadata

from fastapi import FastAPI

from deployments.http import chat, errors, files, ocr, playground, status, tasks, tokens
from deployments.http.access import Access
from deployments.http.admission import Admission
from deployments.http.context import Context
from deployments.http.observe import Observe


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
    api.add_middleware(
        Admission, limits=context.config.limits, report=context.pipeline.metrics.holding
    )
    api.add_middleware(Access, key=os.environ.get("VLMSERVE_API_KEY"))
    api.add_middleware(Observe, metrics=context.pipeline.metrics)
    for routes in (tasks, ocr, files, chat, tokens, status, playground):
        api.include_router(routes.router)
    return api
