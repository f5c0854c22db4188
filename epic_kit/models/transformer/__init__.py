"""The multi-scale Transformer, its training step and its back ends."""
