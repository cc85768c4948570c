"""Whom a model has seen: its lineage, a site's records, and the patients who are therefore not tested.

A model file lists the studies and adaptations that led to it, each under a mark that says nothing of any
patient. Each site keeps, under the same mark, digests of the photographs and ids that it put in.
"""
