"""Request bodies: a multipart form, or else JSON whatever the Content-Type says."""

from contextlib import suppress
from json import detect_encoding
from typing import Any, TypeVar

import jsonref
from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.formparsers import MultiPartException, MultiPartParser

from vlmserve.deployments.config import Limits
from vlmserve.deployments.http.context import context_of
from vlmserve.protocol.errors import ServeError, explain, over_limit

Body = TypeVar("Body", bound=BaseModel)
JSON_FIELDS = ("tasks", "region")  # a form carries these as JSON


async def read(request: Request, schema: type[Body]) -> Body:
    limits = context_of(request).limits
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        fields = await _form(request, limits)
    else:
        fields = _json(await request.body(), limits)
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


def _json(data: bytes | str, limits: Limits) -> Any:
    """Measured before it is parsed: a byte of JSON can become fifty of Python objects."""
    raw = data.encode() if isinstance(data, str) else data
    if sum(map(raw.count, (b",", b"[", b"{"))) > limits.json_values:
        raise over_limit("The JSON has too many values", "json_values", limits.json_values)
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
    parser = MultiPartParser(
        request.headers,
        request.stream(),
        max_files=4,
        max_fields=64,
        max_part_size=limits.request_bytes,
    )
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise ServeError(f"The form is malformed: {error}") from None
    fields: dict[str, Any] = {}
    try:
        for name, value in form.multi_items():
            if name in fields:
                raise ServeError(
                    f"The form repeats `{name}`. Send one file, and a list as `tasks`."
                )
            fields[name] = value if isinstance(value, str) else await value.read()
            if name == "file" and not isinstance(value, str):
                fields["filename"] = value.filename
            if name in JSON_FIELDS:
                with suppress(ServeError):  # the schema then says what the field should be
                    fields[name] = _json(fields[name], limits)
    finally:
        await form.close()
    return fields
