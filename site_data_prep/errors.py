"""Errors whose text is written for a site's data manager."""


class PrepError(Exception):
    """Something that the user can mend. The text names the cause and the remedy."""
