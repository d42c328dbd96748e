"""The model as vLLM drives it: encode once per request, then decode against the cache."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor, nn
from vllm.config import CompilationMode, VllmConfig
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.platforms import current_platform

from vlmserve.processors.families.florence.family import IMAGES_AT_ONCE, FlorenceSpec
from vlmserve_models.florence2 import bart, weights
from vlmserve_models.florence2.davit import Tower
from vlmserve_models.florence2.processor import PROFILED, takes_photos
from vlmserve_models.inputs.pixels import Normalize
from vlmserve_models.inputs.processor import setup_of
from vlmserve_models.patches.v1_runner import encode_in_batch_order

REMEMBERED_IMAGES = 16  # an image's tasks arrive together, so a few are enough


@takes_photos
class Florence2(nn.Module, SupportsMultiModal):
    logit_bias: Tensor

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        encode_in_batch_order()
        self.config = vllm_config.model_config.hf_config
        text = self.config.text_config
        spec = FlorenceSpec(setup_of(vllm_config.model_config))

        compiled = vllm_config.compilation_config.mode != CompilationMode.NONE
        # The profile sends as many images as fit a step with the longest prompt. Real ones have
        # short prompts, so more of them fit.
        profiled = vllm_config.scheduler_config.max_num_batched_tokens // spec.encoder_positions
        self.at_once = min(IMAGES_AT_ONCE, profiled)
        if current_platform.is_cpu() and not compiled:
            self.at_once = 1  # a CPU's own kernels gain nothing from a batch
        self.normalize = Normalize(spec.image_settings)
        self.seen: LRUCache[object, Tensor] = LRUCache(REMEMBERED_IMAGES)
        with SupportsMultiModal._mark_tower_model(self, vllm_config, "image"):
            self.tower = Tower(self.config.vision_config, text.d_model, compiled)
        self.embedding_scale = math.sqrt(text.d_model) if text.scale_embedding else 1
        self.shared = VocabParallelEmbedding(text.vocab_size, text.d_model)
        names = (f"encoder.layers.{n}" for n in range(text.encoder_layers))
        self.encoder = bart.Stack(text, [bart.EncoderLayer(text, name) for name in names])
        with SupportsMultiModal._mark_language_model(self, vllm_config):
            self.decoder = bart.Decoder(vllm_config=vllm_config)
        self.lm_head = ParallelLMHead(text.vocab_size, text.d_model)
        self.logits_processor = LogitsProcessor(text.vocab_size)

        # These rows were never trained, and some checkpoints' values for them would win.
        bias = torch.zeros(text.vocab_size)
        bias[spec.tokenizer.get_vocab_size() :] = -math.inf
        if (image := spec.tokenizer.token_to_id("<image>")) is not None:
            bias[image : image + 1] = -math.inf
        self.register_buffer("logit_bias", bias, persistent=False)

    @classmethod
    def get_placeholder_str(cls, modality: str, i: int) -> None:
        return None

    def embed_input_ids(self, input_ids: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return self.shared(input_ids) * self.embedding_scale

    @torch.inference_mode()  # vLLM's profile may run without it, and compile graphs for nothing
    def embed_multimodal(self, **kwargs: Any) -> list[Tensor]:
        """Each request's encoder states: its image's, then its prompt's."""
        images = self._image_states(kwargs["pixels"], kwargs["digest"])
        prompts = list(kwargs["text_ids"])
        texts = self.embed_input_ids(torch.cat(prompts)).split([len(ids) for ids in prompts])
        inputs = [torch.cat(pair) for pair in zip(images, texts, strict=True)]
        groups = (inputs[n : n + self.at_once] for n in range(0, len(inputs), self.at_once))
        return [states for group in groups for states in bart.encode(self.encoder, group)]

    def _image_states(self, pixels: Tensor, digests: Sequence[Tensor]) -> list[Tensor]:
        """Run the tower once for each image, however many tasks ask about it."""
        named = (digest.numpy().tobytes() for digest in digests)
        keys = [object() if name == PROFILED else name for name in named]
        states = {key: self.seen[key] for key in keys if key in self.seen}
        new = list({key: row for row, key in enumerate(keys) if key not in states}.items())
        for start in range(0, len(new), self.at_once):
            part = dict(new[start : start + self.at_once])
            # Indexing by a list would copy the list to the card, and wait for that.
            images = torch.stack([pixels[row] for row in part.values()]).permute(0, 3, 1, 2)
            found = self.tower(self.normalize(images, self.logit_bias.dtype))
            states.update(zip(part, found, strict=True))
        self.seen.update(states)
        return [states[key] for key in keys]

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        encoder_outputs: list[Tensor] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        encoded = torch.cat(encoder_outputs) if encoder_outputs else None
        return self.decoder(self.embed_input_ids(input_ids), positions, encoded)

    def compute_logits(self, hidden_states: Tensor) -> Tensor | None:
        logits = self.logits_processor(self.lm_head, hidden_states)
        return None if logits is None else logits + self.logit_bias

    def process_weights_after_loading(self) -> None:
        self.tower.pack()

    def load_weights(self, tensors: Iterable[tuple[str, Tensor]]) -> set[str]:
        self.seen.clear()
        return weights.load(self, tensors)
