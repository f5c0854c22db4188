"""The two readings of what a token is. Each turns windows [M, B, L, C] into the encoders' features [M, B, F]."""

from typing import Any

import torch
from torch import Tensor, nn

import epic_kernels as ops
from epic_kernels.layers import Encoders, Initialiser
from epic_kit.core.settings import Settings


def patch_tokens(new: Initialiser, settings: Settings, inputs: int, backend: str) -> ops.MultiScaleEncoder:
    """A token is a few time steps."""
    shape = settings.model_dump(include={"width", "patch", "scales", "gaussian"}) | _encoder_sizes(settings)
    return ops.MultiScaleEncoder(inputs, **shape, backend=backend, initialiser=new)


class ChannelTokens(nn.Module):
    """A token is one channel's whole pooled series, with no embedding and no position.

    Tokens stay in float32: unscaled sensors sit at offsets beside which bfloat16 would round their changes away.
    """

    def __init__(self, new: Initialiser, settings: Settings, backend: str) -> None:
        super().__init__()
        self.backend, self.scales, self.gaussian = backend, settings.scales, settings.gaussian
        lengths = ops.token_counts(settings.window, scales=settings.scales)
        for scale, length in enumerate(lengths if settings.gaussian else []):
            frequency, phase = new.gaussian_transform(length, settings.width)
            self.register_buffer(f"frequency_{scale}", frequency)
            self.register_buffer(f"phase_{scale}", phase)
        # Encoders of equal width run as one batch.
        widths = channel_widths(settings)
        self.batches = {width: [i for i, w in enumerate(widths) if w == width] for width in widths}
        self.encoders = nn.ModuleList(
            Encoders(new, (len(places), 1), width, **_encoder_sizes(settings), backend=backend)
            for width, places in self.batches.items()
        )
        self.features = sum(settings.encoder_width or width for width in widths)

    def forward(self, windows: Tensor, dtype: torch.dtype) -> Tensor:
        plain = [x.mT for x in ops.pool(windows, backend=self.backend)[: self.scales]]  # [M, B, C, L]
        tokens = plain + [self._gaussian(x, scale) for scale, x in enumerate(plain) if self.gaussian]
        features = [
            encoders([torch.stack([tokens[place] for place in places], 1).flatten(0, 1)], dtype)
            for encoders, places in zip(self.encoders, self.batches.values(), strict=True)
        ]
        return torch.cat(features, -1)

    def _gaussian(self, series: Tensor, scale: int) -> Tensor:
        frequency, phase = getattr(self, f"frequency_{scale}"), getattr(self, f"phase_{scale}")
        return torch.baddbmm(phase[:, None], series.flatten(1, 2), frequency).cos().unflatten(1, series.shape[1:3])


def _encoder_sizes(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(include={"heads", "layers", "mlp_width", "encoder_width"})


def channel_widths(settings: Settings) -> list[int]:
    """With channel tokens, the width of each encoder: the plain ones from fine to coarse, then the Gaussian ones."""
    lengths = ops.token_counts(settings.window, scales=settings.scales)
    return lengths + ([settings.width] * settings.scales if settings.gaussian else [])


def encoder_shapes(settings: Settings, inputs: int) -> list[tuple[int, int]]:
    """The (longest sequence, width) of each batch of encoders."""
    if settings.tokens == "patch":
        return [(ops.token_counts(settings.window, settings.patch)[0], settings.width)]
    return [(inputs, width) for width in dict.fromkeys(channel_widths(settings))]
