"""POST /v1/chat/completions: OpenAI's protocol. `content` stays raw; `result` is its parse."""

import time
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Response

from vlmserve.deployments.http import bodies, replies
from vlmserve.deployments.http.context import Context
from vlmserve.deployments.http.schemas.chat import ChatRequest
from vlmserve.deployments.pipeline.chain import Steps
from vlmserve.processors.messages import Finished, Token, text_of
from vlmserve.processors.tokens.decoding import readable

router = APIRouter()
Json = dict[str, Any]


@bodies.post(router, "/v1/chat/completions")
async def complete_chat(context: Context, body: ChatRequest) -> Response:
    context.limits.check("choices", body.n, f"`n` is {body.n}")
    job = await body.job(context, body.sampling())
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": job.model}
    if body.stream:
        head["object"] = "chat.completion.chunk"
        return await replies.events(
            "/v1/chat/completions", _chunks(head, body, context.pipeline.stream(job))
        )

    finished = await context.pipeline.run(job)
    choices = []
    for index, completion in enumerate(finished.generated.completions):
        message = {"message": {"role": "assistant", "content": completion.text}}
        ending = _ending(body, finished, index)
        choices.append(_choice(index, body, completion.tokens) | message | ending)
    return replies.json(
        head | {"object": "chat.completion", "choices": choices, "usage": _usage(finished)}
    )


async def _chunks(head: Json, body: ChatRequest, steps: Steps) -> AsyncGenerator[Json]:
    begun: set[int] = set()

    def chunk(index: int, tokens: Sequence[Token], ending: Json) -> Json:
        delta = {"content": text_of(tokens)} | ({} if index in begun else {"role": "assistant"})
        begun.add(index)
        return head | {"choices": [_choice(index, body, tokens) | {"delta": delta} | ending]}

    async with aclosing(steps):
        async for step in steps:
            if isinstance(step, list):
                for index in dict.fromkeys(delta.index for delta in step):
                    tokens = [t for delta in step if delta.index == index for t in delta.tokens]
                    yield chunk(index, tokens, {"finish_reason": None})
                continue
            for index in range(len(step.parsed)):
                yield chunk(index, (), _ending(body, step, index))
            if body.stream_options.include_usage:
                yield head | {"choices": [], "usage": _usage(step)}


def _choice(index: int, body: ChatRequest, tokens: Sequence[Token]) -> Json:
    if not body.logprobs:
        return {"index": index, "logprobs": None}
    content = [_logprob(t) | {"top_logprobs": list(map(_logprob, t.top))} for t in tokens]
    return {"index": index, "logprobs": {"content": content}}


def _logprob(token: Token) -> Json:
    # JSON has no minus infinity; this is OpenAI's stand-in for it.
    logprob = max(token.logprob or 0.0, -9999.0)
    return {"token": readable(token.data), "logprob": logprob, "bytes": list(token.data)}


def _ending(body: ChatRequest, finished: Finished, index: int) -> Json:
    completion = finished.generated.completions[index]
    ending: Json = {"finish_reason": completion.finish_reason, "result": finished.results[index]}
    return ending | ({"token_ids": completion.ids} if body.return_token_ids else {})


def _usage(finished: Finished) -> Json:
    counts = finished.generated.usage.model_dump()
    return counts | {"total_tokens": sum(counts.values())}
