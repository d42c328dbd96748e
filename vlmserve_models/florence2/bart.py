"""BART's encoder and decoder, split across tensor-parallel ranks by attention head."""

import torch
from torch import Tensor, nn
from transformers import BartConfig
from vllm.compilation.decorators import support_torch_compile
from vllm.config import VllmConfig
from vllm.model_executor.layers.activation import get_act_fn
from vllm.model_executor.layers.linear import (
    ColumnParallelLinear,
    QKVParallelLinear,
    RowParallelLinear,
)
from vllm.model_executor.models.whisper import WhisperAttention, WhisperCrossAttention
from vllm.utils.torch_utils import async_tensor_h2d

from vlmserve_models import cpu_kernels

POSITION_OFFSET = 2  # BART's position table starts with two unused rows


class EncoderAttention(nn.Module):
    """Needs no cache, and masks padding, which vLLM's encoder attention does not."""

    def __init__(self, width: int, heads: int, prefix: str) -> None:
        super().__init__()
        self.head_size = width // heads
        self.qkv_proj = QKVParallelLinear(
            width, self.head_size, heads, prefix=f"{prefix}.qkv_proj", return_bias=False
        )
        self.out_proj = RowParallelLinear(
            width, width, prefix=f"{prefix}.out_proj", return_bias=False
        )

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = self.qkv_proj(x).unflatten(2, (3, -1, self.head_size)).permute(2, 0, 3, 1, 4)
        mixed = cpu_kernels.attend(q, k, v, mask)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    """What encoder and decoder layers share."""

    def __init__(self, config: BartConfig, hidden: int, prefix: str) -> None:
        super().__init__()
        width = config.d_model
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.fc1 = ColumnParallelLinear(width, hidden, prefix=f"{prefix}.fc1", return_bias=False)
        self.activation = get_act_fn(config.activation_function)
        self.fc2 = RowParallelLinear(hidden, width, prefix=f"{prefix}.fc2", return_bias=False)
        self.final_layer_norm = nn.LayerNorm(width)

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.final_layer_norm(x + self.fc2(self.activation(self.fc1(x))))


class EncoderLayer(Layer):
    def __init__(self, config: BartConfig, prefix: str) -> None:
        super().__init__(config, config.encoder_ffn_dim, prefix)
        self.self_attn = EncoderAttention(
            config.d_model, config.encoder_attention_heads, f"{prefix}.self_attn"
        )

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return self.feed_forward(self.self_attn_layer_norm(x + self.self_attn(x, mask)))


class DecoderLayer(Layer):
    def __init__(self, config: BartConfig, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__(config, config.decoder_ffn_dim, prefix)
        width, heads = config.d_model, config.decoder_attention_heads
        cache = vllm_config.cache_config
        self.self_attn = WhisperAttention(
            width, heads, cache_config=cache, prefix=f"{prefix}.self_attn"
        )
        self.encoder_attn = WhisperCrossAttention(
            width, heads, cache_config=cache, prefix=f"{prefix}.encoder_attn"
        )
        self.encoder_attn_layer_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, encoded: Tensor | None) -> Tensor:
        x = self.self_attn_layer_norm(x + self.self_attn(x))
        return self.feed_forward(self.encoder_attn_layer_norm(x + self.encoder_attn(x, encoded)))


class Stack(nn.Module):
    def __init__(self, config: BartConfig, layers: list[Layer]) -> None:
        super().__init__()
        positions = config.max_position_embeddings + POSITION_OFFSET
        self.embed_positions = nn.Embedding(positions, config.d_model)
        self.layernorm_embedding = nn.LayerNorm(config.d_model)
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, positions: Tensor, context: Tensor | None) -> Tensor:
        """`context` is the encoder's padding mask, or the new encoder states for the decoder."""
        x = self.layernorm_embedding(x + self.embed_positions(positions + POSITION_OFFSET))
        for layer in self.layers:
            x = layer(x, context)
        return x


@support_torch_compile(dynamic_arg_dims={"x": 0, "positions": 0})
class Decoder(Stack):
    """Compiled for the steps that bring no new encoder states; vLLM runs the others as written."""

    def __init__(self, *, vllm_config: VllmConfig) -> None:
        config = vllm_config.model_config.hf_config.text_config
        names = (f"decoder.layers.{n}" for n in range(config.decoder_layers))
        super().__init__(config, [DecoderLayer(config, vllm_config, name) for name in names])


def encode(encoder: Stack, sequences: list[Tensor]) -> list[Tensor]:
    lengths = [len(sequence) for sequence in sequences]
    batch = nn.utils.rnn.pad_sequence(sequences, batch_first=True)
    positions = torch.arange(batch.shape[1], device=batch.device)
    mask = None
    if len(set(lengths)) > 1:
        mask = (positions < async_tensor_h2d(lengths, batch.device)[:, None])[:, None, None]
    states = encoder(batch, positions, mask)
    return [row[:length] for row, length in zip(states, lengths, strict=True)]
