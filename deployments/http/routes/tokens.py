"""POST /tokenize and /detokenize, as vLLM's. Neither calls an Engine."""

from typing import Any

from fastapi import APIRouter, Response

from vlmserve.deployments.http import bodies, replies
from vlmserve.deployments.http.context import Context
from vlmserve.deployments.http.schemas.chat import DetokenizeRequest, TokenizeRequest
from vlmserve.deployments.pipeline.retries import call

router = APIRouter()


@bodies.post(router, "/tokenize")
async def tokenize(context: Context, body: TokenizeRequest) -> Response:
    """The ids that the model would get."""
    preprocess = context.chain.preprocess
    if body.prompt is None:
        found = await call(preprocess.tokenize_chat, await body.job(context, {}))
    else:
        model = context.catalog.for_chat(body.model, body.prompt, images=False)
        special = body.add_special_tokens is not False
        found = await call(preprocess.tokenize, model.name, body.prompt, special)
    ids, strings, context_length = found
    reply = {"count": len(ids), "max_model_len": context_length, "tokens": ids}
    return replies.json(reply | {"token_strs": strings if body.return_token_strs else None})


@bodies.post(router, "/detokenize")
async def detokenize(context: Context, body: DetokenizeRequest) -> dict[str, Any]:
    model = context.catalog.for_chat(body.model, "", images=False)
    return {"prompt": await call(context.chain.preprocess.detokenize, model.name, body.tokens)}
