"""The underscored attributes of FLARE's workflows."""

from typing import Any


def set_rounds(workflow: Any, done: int, left: int) -> None:
    """Where `ScatterAndGather` stands, and how far it goes. It reads these before each round."""
    workflow._start_round = workflow._current_round = done
    workflow._num_rounds = left


def set_variate(workflow: Any, variate: object) -> None:
    workflow._global_ctrl_weights = variate


def forget_model(workflow: Any) -> None:
    workflow._global_weights.clear()
    set_variate(workflow, None)
