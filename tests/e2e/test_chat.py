"""Chat with the families that have tasks. Plain chat models are in tests/slow."""

import json

import pytest
from PIL import Image

from tests.support import PAGE, extremes, ok, refusal, user
from tests.support.chat import client_of, whole_and_streamed
from tests.support.dots import BLUE, OCR, page
from tests.support.florence import picture
from vlmserve.processors.families.dots.family import LAYOUT

TYPED = "<|img|><|imgpad|><|endofimg|>"
WORKAROUNDS = {
    "temperature": 0,
    "repetition_penalty": 1.2,
    "min_tokens": 2,
    "skip_special_tokens": False,
}


@pytest.fixture
def client(http):
    return client_of(http)


def post(http, messages, model="dots", **fields):
    return http.post("/v1/chat/completions", json={"model": model, "messages": messages} | fields)


def tokenize(http, messages, model="dots", **fields):
    return ok(http.post("/tokenize", json={"model": model, "messages": messages} | fields))


def test_florence_needs_no_field(http, client):
    reply = whole_and_streamed(client, model="generated", messages=user(picture("blue"), "<OD>"))
    assert reply.choices[0].message.content == "café<loc_500><loc_100><loc_900><loc_600>"
    assert reply.choices[0].result["regions"][0]["box"] == [100.1, 10.05, 180.1, 60.05]
    nulls = dict.fromkeys(["temperature", "top_p", "max_tokens", "stop", "n", "model", "tools"])
    bare = ok(post(http, user("<OD>", picture("blue")), **nulls))
    assert bare["choices"][0]["message"]["content"] == reply.choices[0].message.content


@pytest.mark.parametrize("fields", [{}, WORKAROUNDS, {"skip_special_tokens": True}])
def test_florence_gets_its_first_label_right(http, data, fields):
    reply = ok(post(http, user(data / "florence-2-tiny/a.png", "<OD>"), "tiny", **fields))
    assert reply["choices"][0]["message"]["content"].startswith("car<loc_76>")
    assert reply["usage"]["prompt_tokens"] == 590


def test_docling_keeps_its_tags_whatever_the_flag_says(client):
    line = Image.open(PAGE).crop((0, 0, 1240, 260))
    reply = whole_and_streamed(
        client,
        model="ibm-granite/granite-docling-258M",
        messages=user(line, "Convert this page to docling."),
        max_tokens=200,
        stop=["</doctag>", "<|end_of_text|>"],
        extra_body={"skip_special_tokens": True},
    )
    content = reply.choices[0].message.content
    assert content.startswith("<doctag><") and "<loc_" in content and "</doctag>" not in content
    assert "Harbour Weather Report" in reply.choices[0].result["text"]


def test_the_request_of_dots_own_parser(client):
    messages = user(page("blue"), TYPED + LAYOUT)
    fields = {"temperature": 0.1, "top_p": 0.9, "max_completion_tokens": 32768}
    (choice,) = whole_and_streamed(client, model="model", messages=messages, **fields).choices
    assert json.loads(choice.message.content) == BLUE
    assert choice.result["regions"][0]["box"] == [25, 15, 75, 45]


@pytest.mark.parametrize(
    ("fields", "content"),
    [
        ({}, "red 猫😊 page"),
        ({"stop": "😊 p"}, "red 猫"),
        ({"stop": ["ag"], "extra_body": {"include_stop_str_in_output": True}}, "red 猫😊 pag"),
        ({"n": 3}, "red 猫😊 page"),
    ],
)
def test_split_characters_and_stop_strings(client, fields, content):
    reply = whole_and_streamed(client, model="dots", messages=user(page("red"), OCR), **fields)
    assert [(c.message.content, c.finish_reason) for c in reply.choices] == [
        (content, "stop")
    ] * fields.get("n", 1)


def test_order_and_typed_placeholders_change_no_id(http):
    image = page("red")
    plain = tokenize(http, user(image, OCR), return_token_strs=True)
    assert plain["tokens"][:11] == [151670, 151666, *[151665] * 8, 151667]
    assert plain["token_strs"][-4:] == [" image", ".", "<|endofuser|>", "<|assistant|>"]
    for parts in ((OCR, image), (image, TYPED + OCR), (OCR + "<|imgpad|>", image)):
        assert tokenize(http, user(*parts))["tokens"] == plain["tokens"]
    assert ok(post(http, user(image, OCR)))["usage"]["prompt_tokens"] == plain["count"]


@pytest.mark.parametrize(
    ("model", "typed"), [("dots", TYPED), ("docling", "<image>"), ("generated", "<image>")]
)
def test_too_many_placeholders_are_refused_with_both_counts(http, model, typed):
    message = refusal(post(http, user(page("red"), typed * 2), model))
    assert "2 image placeholders" in message and "1 images" in message
    assert tokenize(http, user(typed), model)["count"] > 0
    assert ok(post(http, user(page("red"), OCR)))["choices"][0]["finish_reason"] == "stop"


def test_dots_resizes_as_its_client_assumes_or_refuses(http):
    large = user(Image.new("L", (3000, 3000)), OCR)
    assert "shift your boxes" in refusal(post(http, large))
    tokens = tokenize(http, large, mm_processor_kwargs={"max_pixels": 280 * 280})["tokens"]
    assert tokens.count(151665) == 100


def test_tokenize_and_detokenize(http):
    body = {"model": "dots", "prompt": "Hello, world!", "return_token_strs": True}
    assert ok(http.post("/tokenize", json=body)) == {
        "count": 4,
        "max_model_len": 32768,
        "tokens": [9707, 11, 1879, 0],
        "token_strs": ["Hello", ",", " world", "!"],
    }
    assert ok(http.post("/detokenize", json={"model": "dots", "tokens": [9707, 11]})) == {
        "prompt": "Hello,"
    }
    assert "0 to 151935" in refusal(
        http.post("/detokenize", json={"model": "dots", "tokens": [10**6]})
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"messages": user("a " * 40_000)},
            "40004 tokens long, images included, and the model's context holds 32768",
        ),
        ({"use_beam_search": True}, "`use_beam_search` is not supported"),
        ({"tools": [{"type": "function"}]}, "`tools`"),
        ({"chat_template": "{{ 1 }}"}, "`chat_template`"),
        ({"chat_template_kwargs": {"chat_template": "x"}}, "chat_template_kwargs.chat_template"),
        ({"mm_processor_kwargs": {"size": 9}}, "'size'"),
        ({"temprature": 1}, "Did you mean 'temperature'"),
        ({"logit_bias": {"999999": 1}}, "999999"),
        ({"stop_token_ids": [999999], "min_tokens": 1}, "999999"),
        ({"min_tokens": 9, "max_tokens": 2}, "min_tokens"),
        ({"structured_outputs": {"regex": "("}}, "refused"),
        ({"model": "generated"}, "needs an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field(http, fields, words, stream):
    reply = post(http, **{"messages": user("Hi"), "stream": stream} | fields)
    assert words in refusal(reply)
    assert reply.json()["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("model", ["generated", "dots"])
def test_a_response_format_binds_models_with_tasks_too(http, model):
    form = {"type": "json_schema", "json_schema": {"schema": {"enum": ["red"]}}}
    reply = ok(post(http, user(picture("red"), "<CAPTION>"), model, response_format=form))
    assert reply["choices"][0]["message"]["content"] == '"red"'
    assert reply["choices"][0]["finish_reason"] == "stop"


def test_no_sampling_field_or_schema_costs_an_engine(http):
    extremes.check(http, "generated")


def test_a_schema_holds_whichever_came_before_it(http):
    def number(**schema):
        wanted = {"json": {"type": "integer", "minimum": 21, "maximum": 29, **schema}}
        reply = post(http, user(picture("red"), "<OD>"), "generated", structured_outputs=wanted)
        return int(ok(reply)["choices"][0]["message"]["content"])

    # vLLM gives these to two libraries, and the first one knows no `multipleOf`.
    assert 21 <= number() <= 29
    assert (number(multipleOf=11), number(multipleOf=13)) == (22, 26)


def test_bad_words_may_be_location_tokens(http):
    reply = ok(
        post(http, user(picture("red"), "<OD>"), "generated", bad_words=["<loc_100>"], max_tokens=6)
    )
    assert "<loc_100>" not in reply["choices"][0]["message"]["content"]
