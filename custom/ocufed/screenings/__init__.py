"""Screening days in a home: their decisions, graders' verdicts, and what those teach.

Only `model.py`, `listing.py` and `days.py` import torch, so a day is read, graded and withdrawn from
without it.
"""
