"""The one error that reaches a user as a message, without a traceback."""


class OcufedError(Exception):
    """Something that the user can mend. The text names the cause and the remedy."""
