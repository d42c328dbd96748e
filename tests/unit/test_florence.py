import json
import shutil

import pytest
from PIL import Image

from tests.support import model_at
from tests.support.cases import load_cases
from vlmserve.processors.messages import Chat
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.tasks import Size

SIZE = Size(width=640, height=480)
REGION = "What is the region <loc_53><loc_333><loc_933><loc_774>?"


@pytest.fixture(scope="module")
def model(florence):
    return model_at(florence)


@pytest.mark.parametrize(
    ("task", "text", "region", "instruction"),
    [
        ("classify_region", "", (34.24, 160.08, 597.44, 371.76), REGION),
        ("<REGION_TO_CATEGORY>", " <loc_53><loc_333> <loc_933><loc_774>", None, REGION),
        ("<REGION_TO_CATEGORY><loc_53><loc_333><loc_933><loc_774>", "", None, REGION),
        ("<REGION_TO_CATEGORY> <loc_53><loc_333><loc_933><loc_774>", "", None, REGION),
        (
            "classify_region",
            "",
            (-5, 0, 640, 481),
            "What is the region <loc_0><loc_0><loc_999><loc_999>?",
        ),
        ("<OPEN_VOCABULARY_DETECTION> {car}", "", None, "Locate {car} in the image."),
        ("<DocVQA>", "Who signed?", None, "<DocVQA>Who signed?"),
        ("<MIXED_CAPTION>", "", None, "<MIXED_CAPTION>"),
        ("How many cars?", "", None, "How many cars?"),
        ("prompt", "<CAPTOIN>", None, "<CAPTOIN>"),
    ],
)
def test_instructions(model, task, text, region, instruction):
    assert model.tasks.instruction(model.tasks.call(task, text, region), SIZE) == instruction


@pytest.mark.parametrize(
    ("task", "text", "region", "words"),
    [
        ("<od>", "", None, "Did you mean '<OD>'"),
        ("detect", "car", None, "takes no `text`.*find"),
        ("caption", "", (1, 2, 3, 4), "takes no `region`"),
        ("ocr_region", "", None, "needs `region`"),
        ("ocr_region", "<loc_1><loc_2><loc_3>", None, "not a region"),
        ("ocr_region", "<loc_1><loc_2><loc_3><loc_1000>", None, "up to 999"),
        ("ocr_region", "", (50, 50, 10, 90), "top left corner first"),
        ("ocr_region", "", (0.1, 0.1, 0.9, 0.9), "in pixels"),
        ("<DocVQA>", "", (1, 2, 3, 4), "into `text`"),
    ],
)
def test_wrong_input_names_the_fix(model, task, text, region, words):
    with pytest.raises(ServeError, match=words):
        model.tasks.instruction(model.tasks.call(task, text, region), SIZE)


def test_real_prompt_ids(data):
    model = model_at(data / "florence-2-large")
    pixels = model.prompter.pixels(Image.new("RGB", (9, 9)))

    def ids(task, text=""):
        chat = Chat.about_image(model.tasks.instruction(model.tasks.call(task, text), SIZE))
        return model.prompter.build(chat, [pixels]).ids

    for case in load_cases(data):
        assert ids(case["task"], case["input"])[577:] == case["prompt_ids"]
    assert (len(ids("<OD>")), len(ids("<REGION_PROPOSAL>"))) == (590, 588)
    assert model.spec.tokenizer.token_to_id("<and>") == 51288


def test_microsofts_config_keeps_its_own_widths(data):
    from vlmserve_models.florence2.config import AnyFlorence2Config

    config = AnyFlorence2Config.from_pretrained(data / "florence-2-large")
    assert list(config.vision_config.embed_dim) == [256, 512, 1024, 2048]


def test_a_tokenizer_saved_in_training_does_not_cut_prompts(florence, model, tmp_path):
    folder = shutil.copytree(florence, tmp_path / "tuned")
    tokenizer = model_at(florence).spec.tokenizer
    tokenizer.enable_truncation(3)
    tokenizer.save(str(folder / "tokenizer.json"))
    pixels = model.prompter.pixels(Image.new("RGB", (9, 9)))
    assert (
        model_at(folder).prompter.build(Chat.about_image(REGION), [pixels]).ids
        == model.prompter.build(Chat.about_image(REGION), [pixels]).ids
    )


def test_an_adapter_is_refused_with_the_command_that_merges_it(tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    with pytest.raises(ServeError, match=rf"(?s)PEFT adapter.*merge_and_unload.* {tmp_path}$"):
        model_at(tmp_path)
