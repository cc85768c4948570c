"""Synthetic hospitals, for trying the product without any data."""
