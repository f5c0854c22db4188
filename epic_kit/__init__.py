"""Predict valence and arousal from body signals on the EPiC 2023 benchmark."""

__version__ = "0.1.0"
