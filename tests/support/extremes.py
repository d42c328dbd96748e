"""Each sampling field at the ends of what a request may hold. Ids suit the smallest vocabulary."""

from tests.support import ok, refusal, user
from tests.support.faults import CORE, processes
from tests.support.florence import picture

IDS = list(range(3, 1027))
SAMPLED = {"temperature": 1}
ACCEPTED = [
    {"n": 2, "seed": 2**62 - 1, "temperature": 2},
    {"seed": 1 - 2**62, "temperature": 1e-300},
    {"temperature": 1e-4, "repetition_penalty": 0.01, "logprobs": True, "top_logprobs": 20},
    SAMPLED | {"top_p": 1e-300, "top_k": 2**31 - 1},
    SAMPLED | {"top_k": 1, "min_p": 1},
    SAMPLED | {"top_k": -1, "min_p": 1e-300, "repetition_penalty": 100},
    {"frequency_penalty": -2, "presence_penalty": 2, "max_tokens": 3},
    {"logit_bias": dict.fromkeys(map(str, IDS), -100), "allowed_token_ids": IDS},
    {"stop_token_ids": IDS[:64], "min_tokens": 3, "ignore_eos": True},
    {"stop": [f"{n}" * 128 for n in range(64)], "include_stop_str_in_output": True},
    {"bad_words": [f"<loc_{n}>" * 17 for n in range(60)]},  # 1,020 tokens
    {"repetition_detection": {"max_pattern_size": 1024, "min_count": 100_000}},
    {"structured_outputs": {"choice": ["a"]}},
    # These leave no token to choose.
    SAMPLED | {"allowed_token_ids": [5], "stop_token_ids": [5], "min_tokens": 3, "top_p": 0.5},
]
SENTENCES = [
    f"As an AI language model I cannot help you with request number {n}" for n in range(60)
]
# Past what a worker takes, each with words from its refusal.
REFUSED = [
    ({"bad_words": SENTENCES}, "the limit is 1,024"),
    ({"bad_words": [" "]}, "makes no token"),
    ({"bad_words": ["</s>"], "allowed_token_ids": [2]}, "bans all of `allowed_token_ids`"),
    ({"structured_outputs": {"grammar": "root ::= root"}}, "no text can match"),
    # This one ends its compiler with a segmentation fault.
    (
        {
            "structured_outputs": {
                "json": {"type": "string", "pattern": "(" * 50_000 + ")" * 50_000}
            }
        },
        "crashes its compiler",
    ),
]


def check(http, model):
    """Of a service with the generated Florence-2."""

    def ask(fields):
        body = {"model": model, "messages": user(picture("red"), "<CAPTION>"), "max_tokens": 3}
        return http.post("/v1/chat/completions", json=body | fields)

    cores = processes(http.pid, CORE)
    for fields in ACCEPTED:
        assert ok(ask(fields))["choices"], fields
    for fields, words in REFUSED:
        assert words in refusal(ask(fields))
    assert cores and all(core.is_running() for core in cores)
