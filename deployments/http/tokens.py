"""POST /tokenize and /detokenize, as vLLM's. Neither calls an Engine."""

from typing import Any, Self

from fastapi import APIRouter, Request, Response
from pydantic import Field, model_validator

from deployments.http import bodies, replies
from deployments.http.chat_request import Conversation, Message, TokenId
from deployments.http.context import context_of
from deployments.pipeline import call
from processors.strict import Strict

router = APIRouter()


class TokenizeRequest(Conversation):
    prompt: str | None = None
    messages: list[Message] = []
    add_special_tokens: bool | None = Field(
        default=None, description="For `prompt`; true by default"
    )
    return_token_strs: bool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.prompt is None) != bool(self.messages):
            raise ValueError("Give either `prompt` or `messages`")
        if self.messages and self.add_special_tokens:
            raise ValueError("With `messages`, the template adds the special tokens")
        return self


class DetokenizeRequest(Strict):
    model: str | None = None
    tokens: list[TokenId]


@router.post("/tokenize", openapi_extra=bodies.documented(TokenizeRequest))
async def tokenize(request: Request) -> Response:
    """The ids that the model would get."""
    context = context_of(request)
    body = await bodies.read(request, TokenizeRequest)
    preprocess = context.pipeline.preprocess
    if body.prompt is None:
        found = await call(preprocess.tokenize_chat, await body.job(context, {}))
    else:
        model = context.catalog.for_chat(body.model, body.prompt, images=False)
        special = body.add_special_tokens is not False
        found = await call(preprocess.tokenize, model.name, body.prompt, special)
    ids, strings, context_length = found
    return replies.json(
        {
            "count": len(ids),
            "max_model_len": context_length,
            "tokens": ids,
            "token_strs": strings if body.return_token_strs else None,
        }
    )


@router.post("/detokenize", openapi_extra=bodies.documented(DetokenizeRequest))
async def detokenize(request: Request) -> dict[str, Any]:
    context = context_of(request)
    body = await bodies.read(request, DetokenizeRequest)
    model = context.catalog.for_chat(body.model, "", images=False)
    return {"prompt": await call(context.pipeline.preprocess.detokenize, model.name, body.tokens)}
