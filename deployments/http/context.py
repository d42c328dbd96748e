"""What the routes work with."""

from dataclasses import dataclass

from fastapi import Request

from deployments.catalog import Catalog
from deployments.config import AppConfig
from deployments.pipeline import Pipeline


@dataclass(frozen=True)
class Context:
    config: AppConfig
    catalog: Catalog
    pipeline: Pipeline


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context
