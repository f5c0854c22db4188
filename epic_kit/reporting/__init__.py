"""Finished runs as tables, figures and a page. Nothing here imports PyTorch."""
