"""POST /tokenize and /detokenize, as vLLM's. Neither calls an Engine."""

from typing import Any

from fastapi import APIRouter, Request, Response

from vlmserve.deployments.http import bodies, replies
from vlmserve.deployments.http.context import context_of
from vlmserve.deployments.http.schemas.chat import DetokenizeRequest, TokenizeRequest
from vlmserve.deployments.pipeline.retries import call

router = APIRouter()


@router.post("/tokenize", openapi_extra=bodies.documented(TokenizeRequest))
async def tokenize(request: Request) -> Response:
    """The ids that the model would get."""
    context = context_of(request)
    body = await bodies.read(request, TokenizeRequest)
    preprocess = context.pipeline.chain.preprocess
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
    return {
        "prompt": await call(context.pipeline.chain.preprocess.detokenize, model.name, body.tokens)
    }
