"""Giving each photograph its label and its patient."""
