"""Splitting one site into several, to simulate a federation. A patient is never divided."""

MAX_SITES = 200
