"""What only the user can settle, put so that a terminal and a form can each ask it in their own way."""

from collections.abc import Iterable
from typing import Self


class Question(str):
    """The sentences for the command line, as a note or as an error's text, with their parts for a form."""

    option: str
    """The option that answers it, as `Options` or the command's parameter names it."""
    in_a_form: str
    """The cause and the remedy, to stand beside that option's control."""
    choices: tuple[str, ...]
    """What the option could be, if that is known."""

    def __new__(
        cls, cause: str, option: str = "", typed: str = "", chosen: str = "", choices: Iterable[str] = ()
    ) -> Self:
        """`typed` says what to add to the command, and `chosen` what to do in a form."""
        question = super().__new__(cls, f"{cause} {typed}".strip())
        question.option, question.choices = option, tuple(choices)
        question.in_a_form = f"{cause} {chosen}".strip()
        return question


def as_question(said: str | Exception) -> Question:
    """Return the question in a note or an error. One that asks for no option becomes one without."""
    text = said.args[0] if isinstance(said, Exception) and said.args else said
    return text if isinstance(text, Question) else Question(str(said))
