"""Federated training and validation of eye-disease models."""

__version__ = "0.1.0"
