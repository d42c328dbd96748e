"""Request bodies: a multipart form, or else JSON whatever the Content-Type says."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, TypeVar

import jsonref
from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.formparsers import MultiPartException, MultiPartParser

from deployments.http.context import context_of
from processors.errors import ServeError, explain, over_limit

Body = TypeVar("Body", bound=BaseModel)
JSON_FIELDS = ("tasks", "region")  # a form carries these as JSON


async def read(request: Request, schema: type[Body]) -> Body:
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        fields = await _form(request)
    else:
        try:
            fields = from_json(b"".join([chunk async for chunk in _chunks(request)]))
        except ValueError as error:
            raise ServeError(f"The body is not JSON: {error}. Send JSON or a form.") from None
    if not isinstance(fields, dict):
        raise ServeError("The body must be a JSON object.")
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise ServeError(explain(error)) from None


def documented(schema: type[BaseModel], *media: str) -> dict[str, Any]:
    """The OpenAPI entry of a body that `read` takes, since FastAPI does not see it."""
    inlined = jsonref.replace_refs(schema.model_json_schema(), proxies=False, merge_props=True)
    inlined.pop("$defs", None)
    content = {kind: {"schema": inlined} for kind in media or ("application/json",)}
    return {"requestBody": {"required": True, "content": content}}


async def _chunks(request: Request) -> AsyncGenerator[bytes]:
    limit = context_of(request).config.limits.request_bytes
    too_large = over_limit("The request has too many bytes", "request_bytes", limit)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    count = 0
    async for chunk in request.stream():
        count += len(chunk)
        if count > limit:
            raise too_large
        yield chunk


async def _form(request: Request) -> dict[str, Any]:
    limit = context_of(request).config.limits.request_bytes
    try:
        form = await MultiPartParser(request.headers, _chunks(request), max_part_size=limit).parse()
    except (MultiPartException, ValueError) as error:
        raise ServeError(f"The form is malformed: {error}") from None
    fields: dict[str, Any] = {}
    try:
        for name, value in form.multi_items():
            if name in fields:
                raise ServeError(f"The form repeats `{name}`. Send one file, and a list as `tasks`.")
            fields[name] = value if isinstance(value, str) else await value.read()
            if name in JSON_FIELDS:
                with suppress(ValueError):  # the schema then says what the field should be
                    fields[name] = from_json(fields[name])
    finally:
        await form.close()
    return fields
