"""Photographs and a label sheet in, a site folder out."""
