"""Request bodies: a multipart form, or else JSON whatever the Content-Type says."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from json import detect_encoding
from typing import Any

import jsonref
from fastapi import APIRouter, Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException

from vlmserve.deployments.config import Limits
from vlmserve.deployments.http.context import context_of
from vlmserve.protocol.errors import ServeError, explain, over_limit

JSON, FORM = "application/json", "multipart/form-data"
JSON_FIELDS = ("tasks", "region")  # a form carries these as JSON


def post(router: APIRouter, path: str, *media: str, reply: Any = None) -> Callable[[Any], None]:
    """Add a route for a handler of `(context, body)`. The type of `body` is what is checked."""

    def add(handler: Any) -> None:
        schema = handler.__annotations__["body"]

        async def route(request: Request) -> Any:
            context = context_of(request)
            return await handler(context, await _read(request, schema, context.limits))

        route.__name__, route.__doc__ = handler.__name__, handler.__doc__
        documented = _documented(schema, media or [JSON])
        router.post(path, response_model=reply, openapi_extra=documented)(route)

    return add


async def _read(request: Request, schema: type[BaseModel], limits: Limits) -> BaseModel:
    if request.headers.get("content-type", "").lower().startswith(FORM):
        fields = await _form(request, limits)
    else:
        fields = _json(await request.body(), limits)
    if not isinstance(fields, dict):
        raise ServeError("The body must be a JSON object.")
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise ServeError(explain(error)) from None


def _documented(schema: type[BaseModel], media: Sequence[str]) -> dict[str, Any]:
    inlined = jsonref.replace_refs(schema.model_json_schema(), proxies=False, merge_props=True)
    inlined.pop("$defs", None)
    return {"requestBody": {"required": True, "content": {m: {"schema": inlined} for m in media}}}


def _json(data: bytes | str, limits: Limits) -> Any:
    """Measured before it is parsed: a byte of JSON can become fifty of Python objects."""
    raw = data.encode() if isinstance(data, str) else data
    values = sum(map(raw.count, (b",", b"[", b"{")))
    limits.check("json_values", values, "The JSON has too many values")
    too_deep = over_limit("The JSON is nested too deeply", "json_depth", limits.json_depth)
    try:
        level = [value := from_json(raw.decode(detect_encoding(raw)), allow_inf_nan=False)]
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep from None
        raise ServeError(f"The body is not JSON: {error}. Send JSON or a form.") from None
    for _ in range(limits.json_depth + 1):
        nests = (item for item in level if isinstance(item, dict | list))
        level = [x for nest in nests for x in (nest.values() if isinstance(nest, dict) else nest)]
        if not level:
            return value
    raise too_deep


async def _form(request: Request, limits: Limits) -> dict[str, Any]:
    try:
        form = await request.form(max_files=4, max_fields=64, max_part_size=limits.request_bytes)
    except (HTTPException, ValueError) as error:
        raise ServeError(f"The form is malformed: {getattr(error, 'detail', error)}") from None
    fields: dict[str, Any] = {}
    try:
        for name, value in form.multi_items():
            if name in fields:
                why = f"The form repeats `{name}`. Send one file, and a list as `tasks`."
                raise ServeError(why)
            fields[name] = value if isinstance(value, str) else await value.read()
            if name == "file" and not isinstance(value, str):
                fields["filename"] = value.filename
            if name in JSON_FIELDS:
                with suppress(ServeError):  # the schema then says what the field should be
                    fields[name] = _json(fields[name], limits)
    finally:
        await form.close()
    return fields
