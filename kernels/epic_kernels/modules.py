"""`torch.nn` modules that read windows [batch, steps, channels] of any length at up to three time scales.

They compute in autocast's dtype where that is on, and otherwise in the dtype of their weights. With `seeds`, a module
is one independent member for each seed, and its inputs and outputs gain a first axis of members.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from epic_kernels import arguments, operators
from epic_kernels.layers import AttentionWeights, Encoders, Initialiser
from epic_kernels.regimes import RESIDENT_TOKENS
from epic_kernels.weights import SCALES, Embedding, token_counts


class _Patches(nn.Module):
    """A token is `patch` steps, embedded by a Linear in one branch and by a fixed Gaussian transform in the other."""

    frequency: Tensor | None
    phase: Tensor | None
    position: Tensor

    def __init__(
        self, new: Initialiser, channels: int, width: int, patch: int, scales: int, gaussian: bool, ensemble: bool
    ) -> None:
        super().__init__()
        self.channels, self.width, self.patch, self.scales, self.ensemble = channels, width, patch, scales, ensemble
        size = patch * channels
        self.embedding_weight = new.matrix(scales, size, width, fan_in=size)
        self.embedding_bias = new.constant(scales, width)
        frequency, phase = new.gaussian_transform(scales, size, width) if gaussian else (None, None)
        self.register_buffer("frequency", frequency)
        self.register_buffer("phase", phase)
        # Longer tables are made as they are needed, which costs little beside attending over them.
        self.register_buffer("position", sinusoids(RESIDENT_TOKENS, width), persistent=False)

    def extra_repr(self) -> str:
        shape = f"channels={self.channels}, width={self.width}, patch={self.patch}, scales={self.scales}"
        return f"{shape}, gaussian={self.phase is not None}"

    def _prepare(self, windows: Tensor, dtype: torch.dtype | None) -> tuple[Tensor, Embedding]:
        """The windows as [M, B, L, C], and the embedding for their length in the dtype to compute in."""
        axes = "members, batch, steps, channels" if self.ensemble else "batch, steps, channels"
        arguments.check_rank("windows", windows, axes)
        if windows.shape[-1] != self.channels:
            raise ValueError(f"windows must be [{axes}] with {self.channels} channels, not {list(windows.shape)}")
        dtype = dtype or _autocast_dtype(windows) or self.embedding_weight.dtype
        tokens = token_counts(windows.shape[-2], self.patch)[0]
        position = self.position if tokens <= RESIDENT_TOKENS else sinusoids(tokens, self.width, windows.device)
        weights = self.embedding_weight, self.embedding_bias, position[:tokens], self.frequency, self.phase
        embedding = Embedding(*[weight.to(dtype) for weight in weights if weight is not None])
        return windows if self.ensemble else windows[None], embedding


class PooledAttention(_Patches):
    """Average a window over 1, 2 and 4 steps, embed each scale's patches, add the position, and apply `x + MSA(LN(x))`.

    It gives one tensor [batch, tokens, width] for each scale, the finest first. With `gaussian`, the second branch's
    tokens follow the first's along the last axis, which is then twice the width.
    """

    def __init__(
        self,
        channels: int,
        width: int = 32,
        heads: int = 2,
        *,
        patch: int = 4,
        scales: int = SCALES,
        gaussian: bool = False,
        seeds: Sequence[int] | None = None,
        backend: str = "auto",
    ) -> None:
        _check_sizes(channels=channels, width=width, heads=heads, patch=patch, scales=scales)
        new = Initialiser(seeds)
        super().__init__(new, channels, width, patch, scales, gaussian, ensemble=seeds is not None)
        self.heads, self.backend = heads, backend
        self.layer = AttentionWeights(new, (1 + gaussian, scales), width)

    def forward(self, windows: Tensor) -> list[Tensor]:
        windows, embedding = self._prepare(windows, None)
        with _without_autocast(windows):
            weights = self.layer.attention(embedding.weight.dtype)
            tokens = operators.pool_attention(windows, embedding, weights, self.heads, backend=self.backend)
        joined = [x.unflatten(0, (len(windows), -1)).movedim(1, 3).flatten(3) for x in tokens]
        return joined if self.ensemble else [x.squeeze(0) for x in joined]


class MultiScaleEncoder(_Patches):
    """A Transformer encoder for each scale and branch, whose first step is that of `PooledAttention`.

    It gives [batch, `features`]: each encoder's mean token, side by side. `mlp_width` is twice the width unless it is
    given, and `encoder_width` adds a Linear to that width before each encoder's last norm.
    """

    def __init__(
        self,
        channels: int,
        width: int = 32,
        heads: int = 2,
        layers: int = 2,
        *,
        patch: int = 4,
        scales: int = SCALES,
        gaussian: bool = True,
        mlp_width: int = 0,
        encoder_width: int = 0,
        seeds: Sequence[int] | None = None,
        backend: str = "auto",
        initialiser: Initialiser | None = None,
    ) -> None:
        """`initialiser` stands in for `seeds` where a larger model goes on to draw its own weights from it."""
        _check_sizes(channels=channels, width=width, heads=heads, layers=layers, patch=patch, scales=scales)
        new, ensemble = initialiser or Initialiser(seeds), initialiser is not None or seeds is not None
        super().__init__(new, channels, width, patch, scales, gaussian, ensemble)
        self.encoders = Encoders(
            new,
            (1 + gaussian, scales),
            width,
            heads=heads,
            layers=layers,
            mlp_width=mlp_width or 2 * width,
            encoder_width=encoder_width,
            backend=backend,
        )
        self.features = self.encoders.features

    def forward(self, windows: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """`dtype` names what to compute in, whether or not autocast is on."""
        windows, embedding = self._prepare(windows, dtype)
        with _without_autocast(windows):
            features = self.encoders([windows], embedding.weight.dtype, embedding)
        return features if self.ensemble else features.squeeze(0)


def sinusoids(tokens: int, width: int, device: torch.device | None = None) -> Tensor:
    """The position table [tokens, width] of "Attention is all you need"."""
    rates = 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    angle = torch.arange(tokens, device=device)[:, None] * rates
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(1)[:, :width].contiguous()


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{name} must be 1 or more, not {size}")
    if sizes["scales"] > SCALES:
        raise ValueError(f"scales must be {SCALES} or fewer, not {sizes['scales']}")
    if sizes["width"] % sizes["heads"]:
        raise ValueError(f"width ({sizes['width']}) must be a multiple of heads ({sizes['heads']})")


def _autocast_dtype(like: Tensor) -> torch.dtype | None:
    kind = like.device.type
    return torch.get_autocast_dtype(kind) if not like.is_meta and torch.is_autocast_enabled(kind) else None


def _without_autocast(like: Tensor) -> torch.autocast:
    """The weights are cast already. Autocast would also send the reference's norms back to float32."""
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)
