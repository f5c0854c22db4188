"""Multi-scale pooling and attention as modules and operators: Triton kernels behind their PyTorch definitions."""

from epic_kernels.modules import MultiScaleEncoder, PooledAttention
from epic_kernels.operators import (
    NoKernelError,
    adamw,
    attention,
    attention_block,
    mlp_block,
    norm_mean,
    pool,
    pool_attention,
)
from epic_kernels.weights import SCALES, Attention, Embedding, Mlp, token_counts

__all__ = [
    "SCALES",
    "Attention",
    "Embedding",
    "Mlp",
    "MultiScaleEncoder",
    "NoKernelError",
    "PooledAttention",
    "adamw",
    "attention",
    "attention_block",
    "mlp_block",
    "norm_mean",
    "pool",
    "pool_attention",
    "token_counts",
]
