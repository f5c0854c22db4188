"""The dtypes that the network computes in."""

import torch


def compute_dtype(device: torch.device) -> torch.dtype:
    """What the encoders predict in: bfloat16 on a GPU that has tensor cores for it, else float32."""
    capable = device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 8
    return torch.bfloat16 if capable else torch.float32


def training_dtype(device: torch.device, backend: str) -> torch.dtype:
    """The same for training, where a CPU with the instructions uses bfloat16 too. Triton's interpreter cannot."""
    if device.type == "cpu" and backend != "triton" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return compute_dtype(device)
