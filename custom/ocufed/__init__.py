"""Federated training and validation of eye-disease models.

The names in `__all__` are the public interface. Everything in the submodules may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ocufed.errors import OcufedError
from ocufed.version import __version__ as __version__

if TYPE_CHECKING:
    from ocufed.actions.simulation import simulate
    from ocufed.inference.prediction import predict
    from ocufed.report.results import read_results
    from ocufed.study.loading import load_study

__all__ = ["OcufedError", "load_study", "predict", "read_results", "simulate"]

# Imported on first use, so that `ocufed --help` does not wait for torch.
_HOMES = {
    "load_study": "study.loading",
    "simulate": "actions.simulation",
    "read_results": "report.results",
    "predict": "inference.prediction",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ocufed' has no attribute '{name}'")
    return getattr(import_module(f"ocufed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
