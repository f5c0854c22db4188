"""Sequences too wide or too long to stay on chip: PyTorch does the large matrix products, and kernels the rest."""
