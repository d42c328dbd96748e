"""Plain chat models through the real engine: SmolVLM on real weights, the others generated."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from PIL import Image, ImageDraw

from tests.support import PAGE, aya, events, mistral, ok, qwen, refusal, saved, serving, stock, user
from tests.support.browser import choose, chromium, playground, run
from tests.support.chat import client_of, whole_and_streamed
from tests.support.florence import picture
from tests.support.tools import output_of

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
RED, BLUE = picture("red"), picture("blue")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("qwen", "pixtral", "nemo", "aya")}
    mistral.save(folders["pixtral"], vision=True)
    mistral.save(folders["nemo"], vision=False)
    return SimpleNamespace(
        folders=folders, qwen=qwen.save(folders["qwen"]), aya=aya.save(folders["aya"])
    )


@pytest.fixture(scope="module")
def stock_answers(tmp_path_factory):
    conversations = [user(drawing(number), "Describe the image.") for number in (0, 1, 4, 5)]
    answers = stock.chat(
        tmp_path_factory.mktemp("stock"), SMOLVLM, conversations, 24, dtype="float32"
    )
    return list(zip(conversations, answers, strict=True))


@pytest.fixture(scope="module")
def http(made, stock_answers):
    """Stock vLLM goes first: there may be no memory for it beside these five engines."""
    # In float32, so that rounding cannot part us from transformers or stock vLLM.
    engine = {"dtype": "float32", "max_model_len": 8192, "kv_cache_memory_bytes": 2**27}
    models = [
        {"source": str(f), "name": name, "engine": engine} for name, f in made.folders.items()
    ]
    real = {"source": SMOLVLM, "name": "smolvlm", "engine": {"dtype": "float32"}}
    with serving(*models, real) as http:
        yield http


def post(http, model, messages, **fields):
    body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": 12}
    return http.post("/v1/chat/completions", json=body | {"return_token_ids": True} | fields)


def choice(http, model, messages, **fields):
    return ok(post(http, model, messages, **fields))["choices"][0]


def ids(http, model, messages, **fields):
    return ok(http.post("/tokenize", json={"model": model, "messages": messages} | fields))[
        "tokens"
    ]


@pytest.mark.parametrize("model", ["qwen", "nemo", "pixtral", "aya", "smolvlm"])
def test_the_openai_sdk_streamed_and_not(http, model):
    images = [] if model in ("qwen", "nemo") else [RED.resize((200, 20)), BLUE.resize((200, 20))]
    messages = [
        {"role": "system", "content": "Be brief."},
        *user(*images[:1], "What is this?"),
        {"role": "assistant", "content": "A box."},
        *user(*images[1:], "And this?"),
    ]
    reply = whole_and_streamed(
        client_of(http), model=model, messages=messages, temperature=0, max_tokens=16
    )
    assert reply.choices[0].message.content
    assert reply.usage.prompt_tokens == len(ids(http, model, messages))


def test_qwen_is_transformers_token_for_token(http, made):
    prompt = (
        qwen.tokenizer().encode("<|im_start|>user\n你好<|im_end|>\n<|im_start|>assistant\n").ids
    )
    expected = made.qwen.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
    assert ids(http, "qwen", user("你好")) == prompt
    assert choice(http, "qwen", user("你好"))["token_ids"] == expected[0, len(prompt) :].tolist()


def test_omitted_fields_take_the_makers_defaults(http):
    def sampled(**fields):
        return choice(http, None, user("Hi"), seed=5, **fields)["token_ids"]

    assert sampled(temperature=None) == sampled(temperature=0.7, top_k=20) != sampled(temperature=0)


def test_choices_differ_and_a_seed_repeats_them(http):
    replies = [ok(post(http, "qwen", user("Hi"), n=3, seed=7, temperature=1)) for _ in range(2)]
    assert replies[0]["choices"] == replies[1]["choices"]
    assert len({c["message"]["content"] for c in replies[0]["choices"]}) == 3
    assert replies[0]["usage"]["completion_tokens"] == 36


@pytest.mark.parametrize("model", ["qwen", "nemo", "smolvlm"])
def test_response_formats(http, model):
    schema = {"enum": ["red", "蓝"]}
    form = {"type": "json_schema", "json_schema": {"name": "colour", "schema": schema}}
    answer = choice(http, model, user("Name a colour."), response_format=form)
    assert json.loads(answer["message"]["content"]) in ("red", "蓝")
    answer = choice(http, model, user("Name a colour."), response_format={"type": "json_object"})
    assert answer["message"]["content"].lstrip().startswith("{")


def test_pixtral_prompts_are_mistrals(http):
    small = Image.new("RGB", (32, 32))
    for parts in (("Hi", small), (small, "Hi"), (small, "[IMG]Hi")):
        assert ids(http, "pixtral", user(*parts)) == [1, 3, 10, 10, 12, 10, 10, 13, 37133, 4]


@pytest.mark.parametrize(
    ("model", "file"), [("pixtral", mistral.PIXTRAL_TEKKEN), ("nemo", mistral.NEMO_TEKKEN)]
)
def test_tekken_text_is_never_garbled(http, model, file):
    parts = {"allowed_token_ids": [5538, 1191, 1492, 1176, 115679, 130282], "max_tokens": 60}
    parts |= {"temperature": 2, "seed": 3, "logprobs": True}
    whole = choice(http, model, user("Hi"), **parts)
    assert whole["message"]["content"] == Tekkenizer.from_file(file).decode(whole["token_ids"])
    chunks = events(post(http, model, user("Hi"), stream=True, **parts))
    assert (
        "".join(c["choices"][0]["delta"]["content"] for c in chunks) == whole["message"]["content"]
    )
    assert not any("\ufffd" in token["token"] for token in whole["logprobs"]["content"])


@pytest.mark.parametrize("sizes", [[(300, 280)], [(900, 400)], [(400, 800), (64, 64)]], ids=str)
def test_aya_is_transformers_token_for_token(http, made, sizes):
    model, processor = made.aya
    coarse = np.random.default_rng(0).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    images = [Image.fromarray(coarse).resize(size) for size in sizes]
    content = [
        *({"type": "image", "image": image} for image in images),
        {"type": "text", "text": "What is this?"},
    ]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    prompt = inputs.input_ids[0].tolist()
    expected = model.generate(**inputs, max_new_tokens=12, do_sample=False)[
        0, len(prompt) :
    ].tolist()
    assert ids(http, "aya", user(*images, "What is this?")) == prompt
    assert choice(http, "aya", user(*images, "What is this?"))["token_ids"] == expected


@pytest.mark.parametrize(
    ("model", "typed"), [("pixtral", "[IMG]"), ("aya", "<image>"), ("smolvlm", "<image>")]
)
def test_one_placeholder_rule(http, model, typed):
    assert ids(http, model, user(RED, f"{typed}Hi")) == ids(http, model, user(RED, "Hi"))
    assert "2 image placeholders" in refusal(post(http, model, user(RED, typed * 2)))
    assert ids(http, model, user(f"{typed} alone"))
    assert choice(http, model, user("Hi"))["token_ids"]


@pytest.mark.parametrize("model", ["pixtral", "aya"])
def test_an_answer_is_about_the_callers_own_image(http, model):
    red, blue, again = (choice(http, model, user(i, "Hi"), logprobs=True) for i in (RED, BLUE, RED))
    assert red["token_ids"] == again["token_ids"]
    assert red["logprobs"]["content"][0]["logprob"] != pytest.approx(
        blue["logprobs"]["content"][0]["logprob"], abs=1e-3
    )


def test_a_text_model_refuses_images_and_long_prompts(http):
    assert "only text" in refusal(post(http, "nemo", user(RED, "Hi")))
    assert "holds 8192" in refusal(post(http, "nemo", user("a " * 9000)))


def test_the_playground_chats_and_its_copied_calls_run(http, tmp_path):
    (tmp_path / "a.png").write_bytes(file := saved(Image.new("RGB", (600, 100), "red")))
    with chromium() as browser, playground(browser, http) as page:
        choose(page, file, "smolvlm", "chat")
        page.get_by_label("Text").fill("""What's the "colour"? One word.""")
        run(page)
        answer = page.locator(".text").inner_text().strip()
        assert "red" in answer.lower()
        for name, language in (("#curl", "sh"), ("#python", "python")):
            assert answer in output_of(language, page.locator(name).text_content(), tmp_path)


def drawing(number):
    """Wide, since the model's time grows with the rows of tiles."""
    if number < 3:
        return Image.open(PAGE).crop((0, 280 * number, 1240, 280 * number + 280))
    image = Image.new("RGB", (600 + number, 140), "white")
    shape = getattr(ImageDraw.Draw(image), ["ellipse", "rectangle"][number % 2])
    shape((40 * number, 20, 40 * number + 110, 120), ["red", "green", "blue", "black"][number % 4])
    return image


def test_smolvlm_answers_as_stock_vllm_does(http, stock_answers):
    assert len({answer["text"] for _, answer in stock_answers}) > 2
    for messages, answer in stock_answers:
        assert ids(http, "smolvlm", messages) == answer["prompt"]
        assert (
            choice(http, "smolvlm", messages, max_tokens=24)["message"]["content"] == answer["text"]
        )
