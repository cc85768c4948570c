"""FedAvgM (Hsu et al. 2019): momentum on the server."""

from collections.abc import Collection

from ocufed.training.averaging import Arrays


def with_momentum(
    old: Arrays, mean: Arrays, velocity: Arrays, momentum: float, parameters: Collection[str]
) -> tuple[Arrays, Arrays]:
    """The new weights and velocity. Buffers take the plain mean: a variance could overshoot below zero."""
    moved = {name: mean[name] + momentum * velocity[name] if velocity else mean[name] for name in parameters}
    return mean | moved, {name: moved[name] - old[name] for name in parameters}
