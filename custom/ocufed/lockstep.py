"""Running several searches side by side, so that each of their rounds costs one exchange with the sites.

A search is a function that asks questions through a callback, as SciPy's solvers do. Each has a thread, but
only one runs at a time, so the results are those of running them one after another.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Generic, TypeVar

Key = TypeVar("Key")
Question = TypeVar("Question")
Answer = TypeVar("Answer")
Result = TypeVar("Result")


def in_lockstep(
    searches: Mapping[Key, Callable[[Callable[[Question], Answer]], Result]],
    answer_all: Callable[[dict[Key, Question]], Mapping[Key, Answer]],
) -> dict[Key, Result]:
    """Return each search's result. `answer_all` gets the next question of each that is not finished yet."""
    running: dict[Key, _Search[Question, Answer, Result]] = {}
    with ThreadPoolExecutor(len(searches) or 1) as threads:
        try:
            for key, search in searches.items():
                running[key] = _Search(search, threads)
                running[key].wait()
            while asked := {key: each.question for key, each in running.items() if each.question is not None}:
                answers = answer_all(asked)
                for key in asked:
                    running[key].answers.put(answers[key])
                    running[key].wait()
        finally:
            for each in running.values():
                each.answers.put(None)
    return {key: each.future.result() for key, each in running.items()}


class _Abandoned(Exception):
    """Ends a search that will get no answer, because another has failed."""


class _Search(Generic[Question, Answer, Result]):
    def __init__(
        self, search: Callable[[Callable[[Question], Answer]], Result], threads: ThreadPoolExecutor
    ) -> None:
        self._questions: SimpleQueue[Question | None] = SimpleQueue()
        self.answers: SimpleQueue[Answer | None] = SimpleQueue()
        self.question: Question | None = None
        self.future = threads.submit(search, self._ask)
        self.future.add_done_callback(lambda _: self._questions.put(None))

    def wait(self) -> None:
        """Wait until the search asks again or ends. If it has failed, raise its error."""
        self.question = self._questions.get()
        if self.question is None:
            self.future.result()

    def _ask(self, question: Question) -> Answer:
        self._questions.put(question)
        if (answer := self.answers.get()) is None:
            raise _Abandoned
        return answer
