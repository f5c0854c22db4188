"""The multi-scale Transformer of Vu et al. (2023), for many independent members at once."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from epic_kernels.layers import Initialiser
from epic_kit.core.settings import Settings
from epic_kit.models.transformer.parameters import compute_dtype, training_dtype
from epic_kit.models.transformer.tokens import ChannelTokens, patch_tokens


class Network(nn.Module):
    """Up to three pooled scales, a plain and a Gaussian encoder on each, and a ReLU head on their concatenation.

    There is one member per seed, and every tensor of `state_dict()` has the member as its first dimension.
    """

    def __init__(
        self, settings: Settings, inputs: int, outputs: int, seeds: Sequence[int], backend: str = "torch"
    ) -> None:
        super().__init__()
        self.backend = backend
        new = Initialiser(seeds)
        self.body = (
            patch_tokens(new, settings, inputs, backend)
            if settings.tokens == "patch"
            else ChannelTokens(new, settings, backend)
        )
        features, hidden = self.body.features, settings.head_width
        self.hidden_weight = new.matrix(features, hidden, fan_in=features)
        self.hidden_bias = new.constant(hidden)
        # What is added to an anchor starts at nothing.
        self.output_weight = (
            new.constant(hidden, outputs) if settings.anchor else new.matrix(hidden, outputs, fan_in=hidden)
        )
        self.output_bias = new.constant(outputs)

    def forward(self, windows: Tensor) -> Tensor:
        """[M, B, window, inputs] to [M, B, outputs], both float32."""
        features = self.body(windows, self.body_dtype())
        hidden = torch.baddbmm(self.hidden_bias[:, None], features.to(self.hidden_weight.dtype), self.hidden_weight)
        return torch.baddbmm(self.output_bias[:, None], hidden.relu(), self.output_weight)

    def body_dtype(self) -> torch.dtype:
        """What the encoders compute in. The head stays in float32; weights cast to another dtype keep to that."""
        weight = next(self.body.parameters())
        return compute_dtype(weight.device) if weight.dtype == torch.float32 else weight.dtype

    def working_parameters(self) -> dict[str, Tensor]:
        """Each parameter as a new leaf in the dtype it is trained in: a copy if that differs, else the same memory."""
        head = self.output_weight
        dtype = training_dtype(head.device, self.backend) if head.dtype == torch.float32 else head.dtype
        return {
            name: weight.detach().to(dtype if name.startswith("body.") else weight.dtype).requires_grad_()
            for name, weight in self.named_parameters()
        }
