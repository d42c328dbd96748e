"""The DaViT tower and its projector.

States stay batch x height x width x channels throughout, which the norms and linear layers want,
and which convolutions take as a channels-last view, so no layer copies them to change layout.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Florence2VisionConfig

from vlmserve_models import cpu_kernels


def convolve(conv: nn.Conv2d, x: Tensor) -> Tensor:
    return conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Downsample(nn.Module):
    def __init__(self, config: Florence2VisionConfig, stage: int) -> None:
        super().__init__()
        before, after = (config.in_channels, *config.embed_dim)[stage : stage + 2]
        self.norm_first = config.patch_prenorm[stage]
        self.norm = nn.LayerNorm(before if self.norm_first else after)
        window = config.patch_size[stage], config.patch_stride[stage], config.patch_padding[stage]
        self.conv = nn.Conv2d(before, after, *window)

    def forward(self, x: Tensor) -> Tensor:
        if self.norm_first:
            return convolve(self.conv, self.norm(x))
        return self.norm(convolve(self.conv, x))


class WindowAttention(nn.Module):
    """Attention among the positions of each square window."""

    def __init__(self, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        side = self.window
        if height % side or width % side:
            x = F.pad(x, (0, 0, 0, -width % side, 0, -height % side))
        rows, columns = x.shape[1] // side, x.shape[2] // side
        windows = x.view(batch, rows, side, columns, side, channels).transpose(2, 3)
        qkv = self.qkv(windows.reshape(-1, side * side, channels))
        q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = cpu_kernels.attend(q, k, v).transpose(1, 2)
        mixed = mixed.reshape(batch, rows, columns, side, side, channels).transpose(2, 3)
        out = self.proj(mixed.reshape(x.shape))
        return out[:, :height, :width]


class ChannelAttention(nn.Module):
    """Attention among the channels of each group, over the whole image."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(x.flatten(1, 2)).unflatten(2, (3, self.groups, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)  # batch x group x position x channel
        # Scaled before the sum over positions, which would overflow float16.
        scores = (q * q.shape[2] ** -0.5).mT @ k
        mixed = v @ scores.softmax(-1).mT
        return self.proj(mixed.transpose(1, 2).reshape(x.shape))


class Block(nn.Module):
    def __init__(self, width: int, hidden: int, attention: nn.Module) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norm1 = nn.LayerNorm(width)
        self.attn = attention
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norm2 = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, hidden)
        self.activation: nn.Module = nn.GELU()
        self.fc2 = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + convolve(self.conv1, x)
        x = x + self.attn(self.norm1(x))
        x = x + convolve(self.conv2, x)
        return x + self.fc2(self.activation(self.fc1(self.norm2(x))))

    def pack(self) -> None:
        self.fc1.forward = cpu_kernels.pack(self.fc1, gelu="none")  # type: ignore[method-assign]
        self.activation = nn.Identity()
        layer: Any
        for layer in (self.attn.qkv, self.attn.proj, self.fc2):
            layer.forward = cpu_kernels.pack(layer)


def _block_pair(config: Florence2VisionConfig, stage: int) -> nn.Module:
    width = config.embed_dim[stage]
    hidden = int(width * config.mlp_ratio)
    pair = nn.Sequential()
    pair.spatial_block = Block(
        width, hidden, WindowAttention(width, config.num_heads[stage], config.window_size)
    )
    pair.channel_block = Block(width, hidden, ChannelAttention(width, config.num_groups[stage]))
    return pair


# The weights are inputs of these, so a stage's pairs share one graph. They are two functions
# because torch keeps only eight graphs for each.
@torch.compile(fullgraph=True, dynamic=False)
def _downsample(part: nn.Module, x: Tensor) -> Tensor:
    return part(x)


@torch.compile(fullgraph=True, dynamic=False)
def _pair(part: nn.Module, x: Tensor) -> Tensor:
    return part(x)


class Tower(nn.Module):
    """Normalised images, channels first, to the states that the text encoder reads."""

    def __init__(self, config: Florence2VisionConfig, out_width: int, compiled: bool) -> None:
        super().__init__()
        self.compiled = compiled
        stages, width = range(len(config.depths)), config.embed_dim[-1]
        self.convs = nn.ModuleList(Downsample(config, stage) for stage in stages)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(_block_pair(config, stage) for _ in range(config.depths[stage])))
            for stage in stages
        )
        self.row_embeddings = nn.Embedding(config.max_position_embeddings, width // 2)
        self.column_embeddings = nn.Embedding(config.max_position_embeddings, width - width // 2)
        self.frame_embeddings = nn.Embedding(config.max_temporal_embeddings, width)
        self.image_projection = nn.Linear(width, out_width, bias=False)
        self.image_proj_norm = nn.LayerNorm(out_width)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def pack(self) -> None:
        """Once the weights are loaded, and only on a CPU that gains from it."""
        for block in () if self.compiled else self.modules():
            if isinstance(block, Block) and cpu_kernels.is_tuned(block.fc1.weight):
                block.pack()

    def forward(self, images: Tensor) -> Tensor:
        x = images.permute(0, 2, 3, 1)
        for downsample, pairs in zip(self.convs, self.blocks, strict=True):
            x = self._run(_downsample, downsample, x)
            for pair in pairs.children():
                x = self._run(_pair, pair, x)
        height, width = x.shape[1:3]
        columns = self.column_embeddings.weight[None, :width].expand(height, -1, -1)
        rows = self.row_embeddings.weight[:height, None].expand(-1, width, -1)
        x = (x + torch.cat([columns, rows], -1)).flatten(1, 2) + self.frame_embeddings.weight[0]
        x = torch.cat([x.mean(1, keepdim=True), x], 1)
        return self.image_proj_norm(self.image_projection(x))

    def _run(self, compiled: Callable[..., Tensor], part: nn.Module, x: Tensor) -> Tensor:
        # torch would compile everything a second time for a batch of one.
        if not self.compiled or len(x) == 1:
            return part(x)
        torch._dynamo.maybe_mark_dynamic(x, 0)
        return compiled(part, x)
