"""Generates small Florence-2 checkpoints with transformers, in both layouts."""

import json
import re

import numpy as np
import torch
from PIL import Image, ImageDraw
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import CLIPImageProcessorPil, Florence2Config, Florence2ForConditionalGeneration

from vlmserve.processors.families.florence.locations import ADDED_TOKENS
from vlmserve.processors.families.florence.tasks import TASKS

PROMPTS = {task.token: task.prompt for task in TASKS} | {"<TAGS>": "<TAGS>"}
QUAD = "<loc_10><loc_20><loc_30><loc_21><loc_31><loc_40><loc_11><loc_41>"
# What `trained` learns. Red and blue have different answers, so that swapped channels show.
ANSWERS = {
    ("red", "<OD>"): "red<loc_100><loc_200><loc_500><loc_800>",
    ("blue", "<OD>"): "café<loc_500><loc_100><loc_900><loc_600>",
    ("red", "<CAPTION>"): "A red box.",
    ("blue", "<CAPTION>"): "A blue box.",
    ("red", "<OCR_WITH_REGION>"): "red page" + QUAD,
    ("blue", "<OCR_WITH_REGION>"): "blue page" + QUAD,
    ("red", "<TAGS>"): "box<loc_1><loc_2><loc_3><loc_4>",
}
IMAGE_SETTINGS = {
    "size": {"width": 768, "height": 768},
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
    "do_center_crop": False,
}


def picture(colour):
    image = Image.new("RGB", (200, 100), "white")
    corners = (20, 20, 100, 80) if colour == "red" else (100, 10, 180, 60)
    ImageDraw.Draw(image).rectangle(corners, colour)
    return image


def bart_tokenizer():
    trainer = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    corpus = [*PROMPTS.values(), "A red blue box page a", "red", "blue", "box"]
    trainer.train_from_iterator(corpus, 600, 1, False, specials)
    return Tokenizer.from_str(trainer.to_str())


def full_tokenizer():
    tokenizer = bart_tokenizer()
    tokenizer.add_special_tokens([*ADDED_TOKENS, "<image>"])
    return tokenizer


TOKENIZER = full_tokenizer()
IMAGE_ID = TOKENIZER.token_to_id("<image>")


def untrained(spread=0.2):
    torch.manual_seed(0)
    text = {"vocab_size": IMAGE_ID + 8, "d_model": 64, "init_std": spread, "dropout": 0.0}
    for side in ("encoder", "decoder"):
        text |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 128}
    vision = {
        "embed_dim": [8, 16, 32, 48],
        "num_heads": [1, 2, 2, 3],
        "num_groups": [1, 2, 4, 3],
        "depths": [1, 1, 2, 1],
        "projection_dim": 64,
    }
    config = Florence2Config(text_config=text, vision_config=vision, image_token_id=IMAGE_ID)
    model = Florence2ForConditionalGeneration(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Fresh norms and biases are all ones and zeros, which would hide a mix-up.
            if parameter.ndim == 1 or "vision_tower" in name:
                parameter.add_(torch.randn_like(parameter) * spread / 2)
    return model


def full_config(name):
    """The real base or large architecture."""
    scale, layers, width = {"base": (1, 6, 768), "large": (2, 12, 1024)}[name]
    text = {"vocab_size": 51328, "d_model": width}
    for side in ("encoder", "decoder"):
        text |= {f"{side}_layers": layers, f"{side}_ffn_dim": 4 * width}
        text[f"{side}_attention_heads"] = width // 64
    heads = [scale * n for n in (4, 8, 16, 32)]
    vision = {"embed_dim": [32 * n for n in heads], "num_heads": heads, "num_groups": heads}
    return Florence2Config(
        text_config=text,
        vision_config=vision | {"projection_dim": width},
        image_token_id=IMAGE_ID,
        dtype="float16",
    )


def full_size(name):
    torch.manual_seed(0)
    return Florence2ForConditionalGeneration(full_config(name)).half().eval()


def model_inputs(image, prompt):
    pixels = CLIPImageProcessorPil(**IMAGE_SETTINGS)(image, return_tensors="pt").pixel_values
    ids = [IMAGE_ID] * (1 + (pixels.shape[-1] // 32) ** 2) + [0, *TOKENIZER.encode(prompt).ids, 2]
    return {"input_ids": torch.tensor([ids]), "pixel_values": pixels}


TEXTS = ["Locate a in the image.", "What is the text?", "a" + " a" * 40, "<loc_1><loc_22> café"]


def noise(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((120 + seed, 90))


PROMPTS_AT_ONCE = [(noise(n % 7), TEXTS[n % 4]) for n in range(12)]


def reference(model, steps, prompts=PROMPTS_AT_ONCE):
    return [
        model.generate(
            **model_inputs(image, text),
            decoder_input_ids=torch.tensor([[2, 0]]),
            max_new_tokens=steps,
            num_beams=1,
            forced_eos_token_id=None,
            suppress_tokens=list(range(IMAGE_ID, model.config.text_config.vocab_size)),
        )[0, 2:].tolist()
        for image, text in prompts
    ]


def trained():
    """Teach the decoder ANSWERS by heart, over the fixed random encoder."""
    model = untrained(spread=0.05)
    decoder = model.model.language_model.decoder
    with torch.no_grad():
        model.lm_head.weight.mul_(10)  # so that words stand out from positions, in and out
    states, targets = [], []
    for (colour, task), answer in ANSWERS.items():
        targets.append(torch.tensor([2, 0, *TOKENIZER.encode(answer).ids, 2]))
        with torch.no_grad():
            inputs = model_inputs(picture(colour), PROMPTS[task])
            output = model(**inputs, decoder_input_ids=targets[-1][None])
        states.append(output.encoder_last_hidden_state[0])
    pad = torch.nn.utils.rnn.pad_sequence
    mask = pad([torch.ones(len(row)) for row in states], batch_first=True)
    states, targets = pad(states, batch_first=True), pad(targets, True, padding_value=1)
    weights = [p for name, p in decoder.named_parameters() if "embed_tokens" not in name]
    optimizer = torch.optim.Adam(weights, 0.002)
    for _ in range(3000):
        hidden = decoder(targets[:, :-1], encoder_hidden_states=states, encoder_attention_mask=mask)
        logits = model.lm_head(hidden.last_hidden_state).transpose(1, 2)
        losses = torch.nn.functional.cross_entropy(
            logits, targets[:, 1:], ignore_index=1, reduction="none"
        )
        if losses.max() < 0.02:
            return model
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
    raise AssertionError("the generated model did not learn its answers")


def save_native(model, folder):
    """A config in place of the model leaves the weights out."""
    model.save_pretrained(folder)
    TOKENIZER.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BartTokenizer"}')
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": IMAGE_SETTINGS}))
    return folder


def microsoft_name(name):
    attention = "window_attn" if "spatial_block" in name else "channel_attn"
    for pattern, replacement in [
        (r"^model\.language_model", "language_model.model"),
        (r"^lm_head", "language_model.lm_head"),
        (r"^model\.(multi_modal_projector\.)?", ""),
        (r"image_position_embed", "image_pos_embed"),
        (r"image_projection\.weight", "image_projection"),
        (r"(convs\.\d)\.conv", r"\1.proj"),
        (r"\.(conv[12])\.", r".\1.fn.dw."),
        (rf"\.{attention}\.", f".{attention}.fn."),
        (r"\.ffn\.", ".ffn.fn.net."),
        (r"\.norm1\.", f".{attention}.norm."),
        (r"\.norm2\.", ".ffn.norm."),
    ]:
        name = re.sub(pattern, replacement, name)
    return name


def save_microsoft(model, folder, edit=lambda tensors: None):
    tensors = {microsoft_name(name): tensor for name, tensor in model.state_dict().items()}
    tensors["image_projection"] = tensors["image_projection"].T.contiguous()
    for name in tensors:
        if re.search("shared|embed_tokens|lm_head", name):
            tensors[name] = tensors[name][:IMAGE_ID]
    tensors["language_model.final_logits_bias"] = torch.zeros(1, IMAGE_ID)
    edit(tensors)
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(tensors, folder / "pytorch_model.bin")

    text, vision = model.config.text_config.to_dict(), model.config.vision_config.to_dict()
    vision["dim_embed"] = vision.pop("embed_dim")
    config = {
        "model_type": "florence2",
        "architectures": ["Florence2ForConditionalGeneration"],
        "auto_map": {"AutoConfig": "configuration_florence2.Florence2Config"},
        "torch_dtype": "float16",
        "text_config": text | {"vocab_size": IMAGE_ID, "model_type": "florence2_language"},
        "vision_config": vision | {"model_type": "davit"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(IMAGE_SETTINGS))
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 1024}')
    bart_tokenizer().save(str(folder / "tokenizer.json"))
    return folder
