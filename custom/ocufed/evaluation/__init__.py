"""Metrics, intervals and tests between arms."""
