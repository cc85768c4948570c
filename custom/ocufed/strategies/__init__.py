"""The ways in which sites train together: a file a method, and this table. None imports FLARE or torch."""

from typing import TYPE_CHECKING, Any

from pydantic import create_model

from ocufed.settings import Settings
from ocufed.strategies.baselines import Local, Pooled
from ocufed.strategies.fedadam import FedAdam
from ocufed.strategies.fedavg import FedAvg
from ocufed.strategies.fedprox import FedProx
from ocufed.strategies.given import Given, Source
from ocufed.strategies.linear_probe import LinearProbe, LocalProbe, PooledProbe
from ocufed.strategies.private_probe import PrivateProbe
from ocufed.strategies.scaffold import Scaffold
from ocufed.strategies.strategy import Strategy

STRATEGIES: dict[str, type[Strategy]] = {
    "local": Local,
    "pooled": Pooled,
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "scaffold": Scaffold,
    "fedadam": FedAdam,
    "linear_probe": LinearProbe,
    "private_probe": PrivateProbe,
    "given": Given,
}
_UNDER_LBFGS: dict[type[Strategy], type[Strategy]] = {
    Local: LocalProbe,
    Pooled: PooledProbe,
    FedAvg: LinearProbe,
}

_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for each in STRATEGIES.values()
    for name, field in each.model_fields.items()
}
if TYPE_CHECKING:

    class StrategySettings(Settings):
        source: Source | None = None

else:
    StrategySettings = create_model("StrategySettings", __base__=Settings, **_FIELDS)


def with_privacy(name: object) -> object:
    """The strategy that trains a head under differential privacy in place of this one."""
    return "private_probe" if STRATEGIES.get(str(name)) in (FedAvg, LinearProbe) else name


def build_strategy(name: str, optimizer: str, arm: Settings | None = None) -> Strategy:
    """With the settings that it finds in `arm`. A linear probe's encoder is pretrained by FedAvg."""
    kind = STRATEGIES[name]
    if optimizer == "lbfgs":
        kind = _UNDER_LBFGS.get(kind, kind)
    elif kind is LinearProbe:
        kind = FedAvg
    return kind(**{setting: getattr(arm, setting) for setting in kind.model_fields if arm})
