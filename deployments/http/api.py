"""The FastAPI application."""

import os
from importlib import metadata

from fastapi import FastAPI

from vlmserve.deployments.http import errors
from vlmserve.deployments.http.context import Context
from vlmserve.deployments.http.middleware.access import Access
from vlmserve.deployments.http.middleware.admission import Admission
from vlmserve.deployments.http.middleware.observe import Observe
from vlmserve.deployments.http.routes import chat, files, ocr, playground, status, tasks, tokens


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
    api.add_middleware(Admission, limits=context.limits, report=context.chain.metrics.holding)
    api.add_middleware(Access, key=os.environ.get("VLMSERVE_API_KEY"))
    api.add_middleware(Observe, metrics=context.chain.metrics)
    for routes in (tasks, ocr, files, chat, tokens, status, playground):
        api.include_router(routes.router)
    return api
