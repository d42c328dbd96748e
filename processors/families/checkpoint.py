"""A model's small files (config, tokenizer, templates), from the hub or a folder."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from vlmserve.protocol.errors import ServeError

SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "*.model"]
MERGE_ADAPTER = (
    'python -c "import sys, peft, transformers as t; a = sys.argv[1]; '
    "b = peft.PeftConfig.from_pretrained(a).base_model_name_or_path; "
    "k = dict(trust_remote_code=True); p = t.AutoProcessor.from_pretrained(b, **k); "
    "f = t.AutoConfig.from_pretrained(b, **k); "
    "c = t.AutoModelForCausalLM if hasattr(f, 'auto_map') else t.AutoModelForImageTextToText; "
    "peft.PeftModel.from_pretrained(c.from_pretrained(b, **k), a).merge_and_unload()"
    ".save_pretrained('merged'); p.save_pretrained('merged')\""
)


def cannot_load(source: str, why: str) -> ServeError:
    return ServeError(f"Cannot load {source}: {why}", 500, "model_failed")


@dataclass(frozen=True)
class Checkpoint:
    source: str
    revision: str | None = None

    def __reduce__(self) -> tuple[type[Self], tuple[str, str | None]]:
        # The cached folder may not exist on the node that unpickles this.
        return type(self), (self.source, self.revision)

    def pinned(self) -> "Checkpoint":
        """The same files, named so that every process and node finds exactly them."""
        if self.is_folder:
            return Checkpoint(str(self.folder))
        return Checkpoint(self.source, self.folder.name)

    @property
    def is_folder(self) -> bool:
        return Path(self.source).expanduser().is_dir()

    @cached_property
    def folder(self) -> Path:
        if self.is_folder:
            return Path(self.source).expanduser().resolve()
        try:
            return Path(
                snapshot_download(
                    self.source,
                    revision=self.revision,
                    allow_patterns=SMALL_FILES,
                    ignore_patterns=["*/*"],
                )
            )
        except Exception as error:  # the hub client raises a dozen unrelated types
            raise cannot_load(
                self.source,
                "it is not a folder here, and the hub did not supply it. Check the name, the "
                f"revision, the network and HF_TOKEN. The hub client said: {error}",
            ) from error

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def json(self, name: str) -> dict[str, Any]:
        """A JSON file's content; empty if there is no such file."""
        try:
            return json.loads((self.folder / name).read_bytes()) if self.has(name) else {}
        except ValueError as error:
            raise cannot_load(self.source, f"its {name} is not JSON ({error}).") from error

    @cached_property
    def config(self) -> dict[str, Any]:
        for name in ("config.json", "params.json"):  # the second is Mistral's format
            if self.has(name):
                return self.json(name)
        if self.has("adapter_config.json"):
            raise cannot_load(
                self.source,
                "it is a PEFT adapter, not a whole model. Merge it where you trained it, then "
                f"serve the folder 'merged':\n{MERGE_ADAPTER} {self.source}",
            )
        raise cannot_load(self.source, "it has no config.json. Name the model's own folder.")

    @cached_property
    def image_settings(self) -> dict[str, Any]:
        """The image processor's settings, which transformers saves in either of two files."""
        nested = self.json("processor_config.json").get("image_processor", {})
        return self.json("preprocessor_config.json") | nested

    @cached_property
    def chat_template(self) -> str:
        """The template, from the places where transformers has saved it over the years."""
        if self.has("chat_template.jinja"):
            return (self.folder / "chat_template.jinja").read_text("utf-8")
        saved = self.json("tokenizer_config.json") | self.json("chat_template.json")
        if "chat_template" not in saved:
            raise cannot_load(self.source, "it has no chat template. Add chat_template.jinja.")
        return str(saved["chat_template"])

    def tokenizer(self) -> Tokenizer:
        if self.has("tokenizer.json"):
            tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        elif self.has("tokenizer.model") or self.has("merges.txt"):
            from transformers import AutoTokenizer  # slow to import; converts the older formats

            loaded = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            tokenizer = loaded.backend_tokenizer
        else:
            raise cannot_load(
                self.source,
                "it has no tokenizer.json. In the config, set this model's `tokenizer` to the "
                "model that it was trained from, such as microsoft/Florence-2-base.",
            )
        # Training scripts save these with the file; they would cut or pad our prompts.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer
