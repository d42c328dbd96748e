"""Generates a small dots.ocr that knows a few pages by heart.

transformers has no such model, so the tower below is a plain reference for it. The answers are
learned from that tower and transformers' image processor, so they hold only if ours agree.
"""

import json
import math

import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2VLImageProcessor

from tests.support import qwen
from vlmserve.processors.families.dots.family import LAYOUT, LAYOUT_ONLY

SPECIAL = {
    151665: "<|imgpad|>",
    151666: "<|img|>",
    151667: "<|endofimg|>",
    151670: "<|user|>",
    151671: "<|endofuser|>",
    151672: "<|assistant|>",
    151673: "<|endofassistant|>",
}
IMAGE_SETTINGS = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "min_pixels": 3136,
    "max_pixels": 11289600,
    "temporal_patch_size": 1,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
WIDTH = qwen.SMALL["hidden_size"]
OCR = "Extract the text content from this image."
# Pages are 100 x 60, which the model sees as 112 x 56.
RED = [
    {"bbox": [0, 0, 112, 7], "category": "Page-header", "text": "Top"},
    {"bbox": [0, 7, 56, 14], "category": "Title", "text": "猫 <script>"},
    {"bbox": [0, 14, 56, 56], "category": "Picture"},
    {"bbox": [56, 14, 112, 28], "category": "Table", "text": "<table><tr><td>a</td></tr></table>"},
    {"bbox": [56, 49, 112, 56], "category": "Page-footer", "text": "End"},
]
BLUE = [{"bbox": [28, 14, 84, 42], "category": "Formula", "text": "x^2"}]
LOOP = [{"bbox": [1, 2, 3, 4], "category": "Title", "text": "Good"}]
LOOP += [{"bbox": [5, 6, 7, 8], "category": "Text", "text": "again"}] * 26


def answer(cells):
    return json.dumps(cells, ensure_ascii=False)


ANSWERS = {
    ("red", LAYOUT): answer(RED) + "<|endofassistant|>",
    ("blue", LAYOUT): answer(BLUE) + "<|endofassistant|>",
    ("lime", LAYOUT): answer(LOOP)[:-1],  # never ends
    ("blue", LAYOUT_ONLY): '[{"bbox": [28, 14, 84, 42], "category": "Formula"}]<|endofassistant|>',
    ("red", OCR): "red 猫😊 page<|endoftext|>",
    ("blue", OCR): "blue page<|endofassistant|>",
}


def page(colour):
    image = Image.new("RGB", (100, 60), "white")
    ImageDraw.Draw(image).rectangle((0, 15, 79, 59), colour)
    return image


def modules(**children):
    return nn.ModuleDict(children)


class Tower(nn.Module):
    def __init__(self):
        super().__init__()

        def linear(inputs, outputs):
            return nn.Linear(inputs, outputs, bias=False)

        def norm():
            return nn.RMSNorm(WIDTH, 1e-5)

        self.patch_embed = modules(
            patchifier=modules(proj=nn.Conv2d(3, WIDTH, 14, 14), norm=norm())
        )
        attention = modules(qkv=linear(WIDTH, 3 * WIDTH), proj=linear(WIDTH, WIDTH))
        mlp = modules(fc1=linear(WIDTH, 96), fc2=linear(96, WIDTH), fc3=linear(WIDTH, 96))
        self.blocks = nn.ModuleList([modules(norm1=norm(), attn=attention, norm2=norm(), mlp=mlp)])
        self.post_trunk_norm = norm()
        merge = nn.Sequential(
            nn.Linear(4 * WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.merger = modules(ln_q=nn.LayerNorm(WIDTH, 1e-6), mlp=merge)

    def forward(self, patches, rows, columns):
        start = self.patch_embed.patchifier
        x = start.norm(start.proj(patches.view(-1, 3, 14, 14)).flatten(1))
        places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
        places = places.view(rows // 2, 2, columns // 2, 2, 2).transpose(1, 2).reshape(-1, 2)
        angles = (places[..., None] * 1e4 ** -(torch.arange(8) / 8)).flatten(1).repeat(1, 2)

        def rotate(t):
            return t * angles.cos() + torch.cat([-t[..., 16:], t[..., :16]], -1) * angles.sin()

        for block in self.blocks:
            q, k, v = block.attn.qkv(block.norm1(x)).view(-1, 3, 2, 32).permute(1, 2, 0, 3)
            mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v)
            x = x + block.attn.proj(mixed.transpose(0, 1).flatten(1))
            y = block.norm2(x)
            x = x + block.mlp.fc2(F.silu(block.mlp.fc1(y)) * block.mlp.fc3(y))
        return self.merger.mlp(self.merger.ln_q(self.post_trunk_norm(x)).view(-1, 4 * WIDTH))


def save(folder):
    torch.manual_seed(0)
    tokenizer, tower, examples = qwen.tokenizer(SPECIAL), Tower(), []
    for (colour, prompt), text in ANSWERS.items():
        inputs = Qwen2VLImageProcessor(**IMAGE_SETTINGS)(page(colour), return_tensors="pt")
        with torch.no_grad():
            image = tower(inputs.pixel_values, *inputs.image_grid_thw[0, 1:].tolist())
        slots = "<|imgpad|>" * len(image)
        framed = f"<|user|><|img|>{slots}<|endofimg|>{prompt}<|endofuser|><|assistant|>"
        examples.append((image, tokenizer.encode(framed).ids, tokenizer.encode(text).ids))

    # Trained on the ids in use, with one more row that stands for all the others.
    used = sorted({id_ for _, prompt, text in examples for id_ in prompt + text})
    row = torch.full((151936,), len(used))
    row[used] = torch.arange(len(used))
    model = Qwen2ForCausalLM(
        Qwen2Config(vocab_size=len(used) + 1, initializer_range=0.1, **qwen.SMALL)
    )
    others = F.one_hot(torch.tensor(len(used))) * math.log(151936)
    optimizer = torch.optim.Adam(model.parameters(), 0.005, (0.9, 0.95))
    for _ in range(1000):
        losses = []
        for image, prompt, text in examples:
            ids = row[prompt + text]
            embedded = model.model.embed_tokens(ids[:-1])
            embedded = torch.cat([embedded[:2], image, embedded[2 + len(image) :]])
            logits = model(inputs_embeds=embedded[None], logits_to_keep=len(text)).logits[0]
            losses.append(F.cross_entropy(logits + others, ids[len(prompt) :], reduction="none"))
        if max(loss.max() for loss in losses) < 0.02:
            break
        optimizer.zero_grad()
        sum(loss.mean() + loss.max() for loss in losses).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    else:
        raise AssertionError("the generated model did not learn its answers")

    tensors = model.state_dict() | tower.state_dict(prefix="vision_tower.")
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        tensors[name] = tensors[name][row]
    save_file({name: t.bfloat16() for name, t in tensors.items()}, folder / "model.safetensors")
    vision = {"embed_dim": WIDTH, "hidden_size": WIDTH, "intermediate_size": 96}
    return describe(folder, qwen.SMALL, vision | {"num_hidden_layers": 1, "num_attention_heads": 2})


def describe(folder, text, vision):
    """Saves all but the weights."""
    qwen.tokenizer(SPECIAL).save(str(folder / "tokenizer.json"))
    qwen.write_json(
        folder,
        config={
            **text,
            "architectures": ["DotsOCRForCausalLM"],
            "model_type": "dots_ocr",
            "auto_map": {"AutoConfig": "configuration_dots.DotsOCRConfig"},
            "vocab_size": 151936,
            "max_position_embeddings": 131072,
            "tie_word_embeddings": False,
            "torch_dtype": "bfloat16",
            "vision_config": vision,
        },
        generation_config={"eos_token_id": [151643, 151673]},
        preprocessor_config=IMAGE_SETTINGS
        | {"auto_map": {"AutoProcessor": "configuration_dots.X"}},
        tokenizer_config={"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|endoftext|>"},
    )
    return folder
