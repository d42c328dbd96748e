"""The shipped models at their real sizes, with no weights: for vLLM's dummy ones, or for none."""

import shutil
from functools import cache

from tests.support import qwen
from vlmserve.cli import servefile
from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.config import AppConfig

QWEN = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
QWEN |= {"num_attention_heads": 12, "num_key_value_heads": 2}
NEMO = {"dim": 5120, "hidden_dim": 14336, "n_layers": 40, "n_heads": 32, "n_kv_heads": 8}
NEMO |= {"head_dim": 128, "rope_theta": 1e9, "norm_eps": 1e-5, "vocab_size": 131072}
NEMO |= {"max_position_embeddings": 131072}


def _tower(width, hidden, layers, heads):
    sizes = {"hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers}
    return sizes | {"num_attention_heads": heads}


def _florence(folder):
    from tests.support import florence

    config = florence.full_config("large")
    config.text_config.max_position_embeddings = 4096
    florence.save_native(config, folder)


def _dots(folder):
    from tests.support import dots

    dots.describe(folder, QWEN, _tower(1536, 4224, 42, 12) | {"embed_dim": 1536})


def _qwen(folder):
    config = {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "dtype": "bfloat16"}
    config |= {"vocab_size": 151936, "max_position_embeddings": 32768, "tie_word_embeddings": True}
    qwen.write_json(folder, config=config | QWEN)
    qwen.save_tokenizer(folder)


def _nemo(folder):
    from tests.support import mistral

    qwen.write_json(folder, params=NEMO)
    shutil.copy(mistral.NEMO_TEKKEN, folder / "tekken.json")


def _pixtral(folder):
    from tests.support import mistral

    vision = _tower(1024, 4096, 24, 16) | mistral.IMAGES
    qwen.write_json(folder, params=NEMO | {"vision_encoder": vision})
    shutil.copy(mistral.PIXTRAL_TEKKEN, folder / "tekken.json")


def _aya(folder):
    from tests.support import aya

    aya.save_processor(folder)
    text = _tower(4096, 14336, 32, 32) | {"num_key_value_heads": 8, "vocab_size": 256000}
    text |= {"sliding_window": 4096, "max_position_embeddings": 16384}
    config = aya.config(_tower(1152, 4304, 27, 16), text, alignment=28672)
    config.architectures, config.dtype = ["AyaVisionForConditionalGeneration"], "float16"
    config.save_pretrained(folder)


# The others' own small files are fetched from the hub.
WRITERS = {
    "microsoft/Florence-2-large": _florence,
    "rednote-hilab/dots.ocr": _dots,
    "Qwen/Qwen2.5-1.5B-Instruct": _qwen,
    "mistralai/Mistral-Nemo-Instruct-2407": _nemo,
    "mistralai/Pixtral-12B-2409": _pixtral,
    "CohereLabs/aya-vision-8b": _aya,
}


def stand_in(source, root):
    if source not in WRITERS:
        return source
    folder = root / source.replace("/", "--")
    if not folder.exists():
        folder.mkdir(parents=True)
        WRITERS[source](folder)
    return str(folder)


def with_stand_ins(args, root):
    return args | {"models": [m | {"source": stand_in(m["source"], root)} for m in args["models"]]}


@cache
def shipped(name, root):
    """A bundled config, and its models."""
    config = AppConfig.parse(with_stand_ins(servefile.args_of(servefile.load(name)), root))
    return config, [ServedModel.resolve(model) for model in config.models]
