"""Tries each new schema, regex or grammar in a spare process, before the engine is given it.

Their compilers are native code, and even a short schema can crash one or take all the memory.
"""

import asyncio
import hashlib
import multiprocessing
import os
import resource
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import psutil
import torch
from cachetools import LRUCache
from vllm.config import VllmConfig
from vllm.plugins import load_general_plugins
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from vlmserve.protocol.errors import ServeError
from vlmserve_models.patches.grammars import compiled_grammar, use_each_requests_library

SECONDS, BYTES = 10, 2**30
IDLE_SECONDS = 300  # then the spare process ends, and gives its gigabyte back
TOO_COMPLEX = (
    f"it crashes its compiler, or needs over {SECONDS} s or {BYTES // 2**30} GiB. Make it smaller, "
    "with less nesting and lower counts."
)


class GrammarTrial:
    def __init__(self, config: VllmConfig) -> None:
        self.config = config
        self.spare: ProcessPoolExecutor | None = None  # started by the first request that needs it
        self.turn = asyncio.Lock()
        self.faults: LRUCache[bytes, str] = LRUCache(4096)

    async def check(self, wanted: dict[str, Any]) -> None:
        key = hashlib.sha256(ascii(wanted).encode()).digest()
        if key not in self.faults:
            # A caller who leaves must not pass the turn on while the spare process is busy.
            await asyncio.shield(self._learn(key, wanted))
        if fault := self.faults[key]:
            raise ServeError(f"`response_format` or `structured_outputs` was refused: {fault}")

    async def _learn(self, key: bytes, wanted: dict[str, Any]) -> None:
        async with self.turn:
            if key not in self.faults:
                spare = await self._spare()
                try:
                    self.faults[key] = await asyncio.wrap_future(spare.submit(_fault, wanted))
                except BrokenProcessPool:
                    self.faults[key] = TOO_COMPLEX

    async def _spare(self) -> ProcessPoolExecutor:
        """One that is alive, so that its death is the next grammar's doing."""
        if self.spare:
            try:
                await asyncio.wrap_future(self.spare.submit(signal.alarm, IDLE_SECONDS))
                return self.spare
            except BrokenProcessPool:
                pass
        spare = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        await asyncio.wrap_future(spare.submit(_prepare, self.config))
        self.spare = spare
        return spare


_manager: StructuredOutputManager  # in the spare process


def _prepare(config: VllmConfig) -> None:
    global _manager
    threading.Thread(target=_end_with_parent, daemon=True).start()
    load_general_plugins()
    _manager = StructuredOutputManager(config)
    use_each_requests_library(_manager)
    _compile({"regex": "a"})  # reads the vocabulary, which is no part of any trial
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    soft = psutil.Process().memory_info().data + BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (soft if hard < 0 else min(soft, hard), hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _fault(wanted: dict[str, Any]) -> str:
    signal.alarm(SECONDS)  # ends this process, whatever code it is in
    try:
        return "" if _compile(wanted) else "no text can match it."
    except Exception as error:  # each library has errors of its own
        if "bad_alloc" in str(error):
            os._exit(1)  # what it has taken would count against the next grammar
        return str(error)[:500] or TOO_COMPLEX
    finally:
        signal.alarm(IDLE_SECONDS)


def _compile(wanted: dict[str, Any]) -> bool:
    """As the engine will. Whether any first token is allowed."""
    config, tokenizer = _manager.vllm_config, _manager.tokenizer
    params = SamplingParams(structured_outputs=StructuredOutputsParams(**wanted))
    params.verify(config.model_config, None, config.structured_outputs_config, tokenizer)
    params.update_from_generation_config({}, tokenizer.eos_token_id)
    request = Request("trial", [0], params, None)
    _manager.grammar_init(request)
    grammar = compiled_grammar(request)
    words = max(config.model_config.get_vocab_size(), len(tokenizer))
    allowed = torch.zeros(1, -(-words // 32), dtype=torch.int32)
    grammar.fill_bitmask(allowed, 0)
    return bool(allowed.any())
