"""Qwen's real vocabulary, from its makers' package, and a small generated Qwen2.5."""

import json
from functools import cache
from importlib import metadata

import torch
from tokenizers import Tokenizer
from transformers import Qwen2Config, Qwen2ForCausalLM
from transformers.convert_slow_tokenizer import TikTokenConverter

PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SMALL = {
    "hidden_size": 64,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@cache
def _plain():
    ranks = metadata.distribution("qwen-agent").locate_file("qwen_agent/utils/qwen.tiktoken")
    return TikTokenConverter(str(ranks), PATTERN, extra_special_tokens=[]).converted().to_str()


def tokenizer(named=None):
    """`named` gives the special tokens after Qwen's first three, by id."""
    names = {151643: "<|endoftext|>", 151644: "<|im_start|>", 151645: "<|im_end|>"} | (named or {})
    built = Tokenizer.from_str(_plain())
    built.add_special_tokens(
        [names.get(n, f"<|extra_{n}|>") for n in range(151643, max(names) + 1)]
    )
    return built


def write_json(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def save(folder):
    torch.manual_seed(0)
    config = Qwen2Config(vocab_size=151936, initializer_range=0.3, eos_token_id=151645, **SMALL)
    model = Qwen2ForCausalLM(config).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model


def save_tokenizer(folder):
    tokenizer().save(str(folder / "tokenizer.json"))
    write_json(
        folder,
        tokenizer_config={
            "tokenizer_class": "Qwen2Tokenizer",
            "eos_token": "<|im_end|>",
            "chat_template": TEMPLATE,
        },
        generation_config={"eos_token_id": [151645, 151643], "temperature": 0.7, "top_k": 20},
    )
