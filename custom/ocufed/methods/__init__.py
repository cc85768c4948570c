"""How models train: a file for each method, and the table that gives the study file's `strategy` its meaning.

A method owns its half at the site, its half at the server, its settings, its state and its sentence in the
report. It is handed what it needs, and imports neither FLARE nor torch.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from pydantic import create_model

from ocufed.methods.exact_head import ExactHead
from ocufed.methods.fedadam import FedAdam
from ocufed.methods.fedavg import FedAvg
from ocufed.methods.fedprox import FedProx
from ocufed.methods.given import Given, Source
from ocufed.methods.local_steps import LocalSteps
from ocufed.methods.method import Method
from ocufed.methods.private_head import PrivateHead
from ocufed.methods.public_basis import PublicPhotographs
from ocufed.methods.scaffold import Scaffold
from ocufed.recipe import Scope
from ocufed.settings import Settings


@dataclass(frozen=True)
class Strategy:
    """What one value of an arm's `strategy` stands for."""

    scope: Scope
    method: type[Method]
    defaults: dict[str, Any] = field(default_factory=dict)
    """Settings that it gives the arm, unless the study file has others."""


_HEAD_ONLY = {"model": {"trainable": "head"}}
STRATEGIES = {
    "local": Strategy("local", FedAvg),
    "pooled": Strategy("pooled", FedAvg),
    "fedavg": Strategy("federated", FedAvg),
    "fedprox": Strategy("federated", FedProx),
    "scaffold": Strategy("federated", Scaffold),
    "fedadam": Strategy("federated", FedAdam, {"server_lr": "auto"}),
    "linear_probe": Strategy(
        "federated", ExactHead, _HEAD_ONLY | {"train": {"optimizer": "lbfgs", "rounds": 200}}
    ),
    "private_probe": Strategy("federated", PrivateHead, _HEAD_ONLY),
    "given": Strategy("none", Given),
}
METHODS = {strategy.method.name: strategy.method for strategy in STRATEGIES.values()}
"""Every method, by the name under which a stored plan holds it."""
ROUND_SETTINGS = [
    name
    for method in METHODS.values()
    if issubclass(method, LocalSteps)
    for name in method().round_settings([])
]
"""The names of all that a method sets for each round. The table of rounds has a column for each."""

if TYPE_CHECKING:

    class MethodSettings(Settings):
        source: Source | None = None
        public: PublicPhotographs | None = None
        server_lr: float | Literal["auto"] = FedAdam().server_lr

else:
    # An arm has the settings of every method as its own keys.
    MethodSettings = create_model(
        "MethodSettings",
        __base__=Settings,
        **{
            name: (setting.annotation, setting)
            for method in METHODS.values()
            for name, setting in method.model_fields.items()
        },
    )


def choose_method(strategy: str, optimizer: str, arm: Settings | None = None) -> Method:
    """Return the method that trains under this strategy and optimizer, with its settings from `arm`.

    FedAvg and the exact head are the two plain ways to fit a model, and the optimizer chooses between them,
    whatever the scope: `lbfgs` solves the head, and any other takes steps on batches.
    """
    method = STRATEGIES[strategy].method
    if method in (FedAvg, ExactHead):
        method = ExactHead if optimizer == "lbfgs" else FedAvg
    return method(**{name: getattr(arm, name) for name in method.model_fields if arm})


def with_privacy(strategy: object) -> object:
    """Return the strategy that trains a head under differential privacy in place of this one."""
    return "private_probe" if strategy in ("fedavg", "linear_probe") else strategy
