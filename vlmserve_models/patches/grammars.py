"""Compiles each request's grammar with the library that vLLM checked it against.

vLLM picks a library for each request, but compiles with the one that its first request picked. The
other one may ignore part of a schema, or crash on it.
"""

from typing import Any

from vllm.v1.structured_output import StructuredOutputManager

from vlmserve.patching import relies_on

relies_on(StructuredOutputManager.grammar_init, "if self.backend is None", "outputs._backend")


def use_each_requests_library(manager: StructuredOutputManager) -> None:
    managers: dict[str, StructuredOutputManager] = {}

    def grammar_init(request: Any) -> None:
        if not (wanted := request.sampling_params.structured_outputs):
            return
        if wanted._backend not in managers:
            another = StructuredOutputManager(manager.vllm_config) if managers else manager
            managers[wanted._backend] = another
        StructuredOutputManager.grammar_init(managers[wanted._backend], request)

    manager.grammar_init = grammar_init


def compiled_grammar(request: Any) -> Any:
    """Waits for it. vLLM's own property gives None until it is ready."""
    return request.structured_output_request._grammar.result()
