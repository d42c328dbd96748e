"""One completion from vLLM. Decoding, stop strings and loops are our own, not vLLM's."""

from collections.abc import Callable, Iterator
from contextlib import aclosing
from typing import Any

from vllm import sampling_params as vllm_sampling
from vllm.exceptions import VLLMClientError
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineGenerateError

from vlmserve.deployments.engine.grammar_trial import GrammarTrial
from vlmserve.processors.families.base import Model
from vlmserve.processors.messages import Completion, Delta, Prompt, Sampling, Token
from vlmserve.processors.tokens.decoding import Transcript
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import FinishReason
from vlmserve_models.inputs.prompts import engine_input
from vlmserve_models.patches.front_end import set_bad_word_ids

LOOP_CHECK = 64  # tokens between two looks for a loop
NESTED = {
    "structured_outputs": vllm_sampling.StructuredOutputsParams,
    "repetition_detection": vllm_sampling.RepetitionDetectionParams,
}


class Generator:
    def __init__(self, llm: AsyncLLM, model: Model) -> None:
        self.llm = llm
        self.tasks = model.tasks
        self.vocabulary = model.spec.vocabulary
        self.grammars = GrammarTrial(llm.vllm_config)

    async def complete(
        self, prompt: Prompt, index: int, name: str, send: Callable[[Delta], None] | None
    ) -> Completion:
        try:
            return await self._complete(prompt, index, name, send)
        except (VLLMClientError, EngineGenerateError, ValueError) as error:
            cause = error.__cause__ if isinstance(error, EngineGenerateError) else error
            if isinstance(cause, VLLMClientError | ValueError):
                raise ServeError(f"The engine refused the request: {str(cause)[:500]}") from None
            raise

    async def _complete(
        self, prompt: Prompt, index: int, name: str, send: Callable[[Delta], None] | None
    ) -> Completion:
        if not prompt.ids:
            return Completion(prompt.call, (), "stop")
        fields = dict(prompt.sampling)
        if "structured_outputs" in fields:
            await self.grammars.check(fields["structured_outputs"])
        keep_stop = fields.pop("include_stop_str_in_output", False)
        transcript = Transcript(self.vocabulary, fields.pop("stop", ()), keep_stop)
        params = sampling_params(fields, index, eager=bool(send or transcript.stops))
        # A caller who forces the length or the form has taken charge of repeats.
        forced = params.ignore_eos or params.structured_outputs or params.repetition_detection
        watched = None if forced else prompt.call
        used = len(prompt.decoder_ids or prompt.ids)
        room = self.llm.model_config.max_model_len - used

        ids: list[int] = []
        reason: FinishReason | None = None
        loop, checked = None, 0
        inputs = engine_input(prompt, self.llm.model_config.dtype)
        # Leaving this block early aborts the request in vLLM.
        async with aclosing(self.llm.generate(inputs, params, name)) as steps:
            async for step in steps:
                (output,) = step.outputs
                reason = _reason(output.finish_reason)
                tokens = list(self._tokens(output, params.logprobs))
                end = tokens[-1] if reason == "stop" and tokens else None
                for token in tokens:
                    ids.append(token.id)
                    if token is not end or (keep_stop and output.stop_reason is not None):
                        transcript.add(token, may_stop=len(ids) > params.min_tokens)
                    if transcript.stopped:
                        reason = "stop"
                        break
                due = len(ids) >= max(checked + LOOP_CHECK, params.min_tokens)
                if watched and reason != "stop" and (due or reason):
                    checked = len(ids)
                    loop = self.tasks.loop_start(watched, bytes(transcript.data), len(ids) >= room)
                    reason = reason if loop is None else "repetition"
                if send and (new := transcript.release(final=bool(reason))):
                    send(Delta(index, new))
                if reason:
                    break
        good = None if loop is None else transcript.count_within(loop)
        return Completion(prompt.call, transcript.tokens, reason or "length", good, ids)

    def _tokens(self, output: Any, top: int | None) -> Iterator[Token]:
        for n, id_ in enumerate(output.token_ids):
            if top is None:
                yield Token(id_, self.vocabulary[id_])
                continue
            scores = output.logprobs[n]
            best = sorted(scores, key=lambda other: -scores[other].logprob)[:top] if top else ()
            others = tuple(Token(i, self.vocabulary[i], scores[i].logprob) for i in best)
            yield Token(id_, self.vocabulary[id_], scores[id_].logprob, others)


def sampling_params(fields: Sampling, index: int, eager: bool) -> SamplingParams:
    fields = {name: NESTED[name](**v) if name in NESTED else v for name, v in fields.items()}
    if "seed" in fields:
        fields["seed"] += index  # or all `n` choices would be the same
    bad_word_ids = fields.pop("bad_word_ids")
    params = SamplingParams(
        **fields | {"n": 1},
        detokenize=False,
        skip_clone=True,
        output_kind=RequestOutputKind.DELTA,
        stream_interval=1 if eager else LOOP_CHECK,
    )
    set_bad_word_ids(params, bad_word_ids)
    return params


def _reason(vllm: str | None) -> FinishReason | None:
    match vllm:
        case None | "stop" | "length" | "repetition":
            return vllm
    # vLLM ends a request with "error" when its grammar cannot be compiled.
    raise ValueError(f"it ended with {vllm!r}. Check `response_format` and `structured_outputs`.")
