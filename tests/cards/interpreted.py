"""The GPU's runner and sampler with real numbers: Triton's interpreter runs their kernels on CPU.

Triton chooses that as it is imported, so this is a program of its own. It prints one line of JSON.
"""

import json
import sys

from tests.cards import conftest  # noqa: F401 (plugs the card in)

# isort: split
from vllm.v1.sample.ops import topk_topp_sampler

from tests.cards import engine, mock, watch
from tests.support import extremes, florence, user
from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.config import ModelConfig
from vlmserve.deployments.http.schemas.chat import ChatRequest
from vlmserve.deployments.placement import sizing
from vlmserve.deployments.placement.cards import card_here
from vlmserve.processors.tokens import sampling


def main(source):
    mock.card.name = "T4"  # whose attention is written in Triton too
    topk_topp_sampler.HAS_TRITON = False  # the interpreter cannot run that one kernel's loop
    settings = {"dtype": "float32", "max_num_seqs": 16, "max_model_len": 64}
    settings |= {"kv_cache_memory_bytes": 2**24, "kernel_config": {"enable_jit_warmup": False}}
    model = ServedModel.resolve(ModelConfig(source=source, engine=settings))
    config = engine.config_for(model, *sizing.on_cards([model], card_here(), 1))
    found = {}
    with engine.started(config, "cpu", watch.Meter()) as started:
        caller = engine.Caller(model, started)
        for image, text in florence.PROMPTS_AT_ONCE[:4]:
            caller.send(image, text, max_tokens=6)
        found["greedy"] = caller.answers()

        def send(fields):
            request = ChatRequest(**{"messages": user("a"), "max_tokens": 3} | fields)
            ours = ("stop", "include_stop_str_in_output")  # the worker never sees these
            caller.send(
                image, text, **{k: v for k, v in request.sampling().items() if k not in ours}
            )

        for fields in extremes.ACCEPTED:
            send(fields)
        found["extremes"] = caller.answers()

        sampling.BAD_WORD_TOKENS = 10**6
        send({"bad_words": extremes.SENTENCES})
        try:
            caller.answers()
        except ValueError as error:
            found["unchecked"] = str(error)
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
