"""The mathematics of averaging and of the drift corrections, against values worked out by hand."""

import numpy as np
import pytest
import torch
from torch import nn

from ocufed.methods.fedprox import FedProx, Proximal
from ocufed.methods.local_steps import Correction
from ocufed.methods.scaffold import ControlVariates
from ocufed.recipe import FitSettings
from ocufed.study.records import Training
from ocufed.training.loop import NotFinite, Step, optimize
from ocufed.training.optimizers import build_optimizer, learning_rate, optimizer_state, trainable
from ocufed.updates.weighting import weighted_sum


def test_the_mean_weighs_by_size_and_keeps_each_shape_and_type():
    a = {"w": np.array([1, 2], np.float32), "steps": np.array(10)}
    b = {"w": np.array([5, 10], np.float32), "steps": np.array(21)}
    mean = weighted_sum({"a": a, "b": b}, {"a": 30, "b": 10})
    assert mean["w"].tolist() == [2, 4] and mean["w"].dtype == np.float32
    assert mean["steps"] == 13 and mean["steps"].shape == () and mean["steps"].dtype == np.int64


@pytest.mark.parametrize("seed", range(10))
def test_the_mean_equals_numpys_whichever_site_answers_first(seed):
    rng = np.random.default_rng(seed)
    arrays, sizes = rng.normal(size=(5, 3, 4)).astype(np.float32), rng.integers(1, 2000, 5)
    updates = [(f"s{i}", {"w": array}) for i, array in enumerate(arrays)]
    by_site = {f"s{i}": int(size) for i, size in enumerate(sizes)}
    mean = weighted_sum(dict(updates), by_site)["w"]
    np.testing.assert_allclose(mean, np.average(arrays, axis=0, weights=sizes), atol=1e-6)
    assert np.array_equal(mean, weighted_sum(dict(reversed(updates)), by_site)["w"])


def test_the_proximal_gradient_is_that_of_half_mu_times_the_squared_distance():
    w = nn.Parameter(torch.tensor([1.0, -2.0]))
    pull = Proximal({"w": w}, mu=0.5)
    with torch.no_grad():
        w += torch.tensor([3.0, 4.0])
    w.grad = torch.tensor([10.0, 10.0])
    pull.correct(rate=0.1)
    assert w.grad.tolist() == [11.5, 12.0]


@pytest.mark.parametrize(
    ("losses", "mu"),
    [
        ([], 0.1),
        ([1, 2, 3], 0.3),
        ([9, 8, 7, 6, 5], 0.1),
        ([9, 8, 7, 6, 5, 4], 0.0),
        ([9, 8, 7, 8, 7, 6, 5], 0.2),
        (list(range(20, 0, -1)), 0.0),
        ([*range(20, 0, -1), 5], 0.1),
    ],
)
def test_adaptive_mu_follows_the_rule_of_li_et_al(losses, mu):
    assert FedProx(mu="adaptive").next_mu([{"a": Training(loss=loss, images=9)} for loss in losses]) == mu


def test_adaptive_mu_is_not_moved_by_a_site_that_comes_back():
    easy, hard = ([Training(loss=loss - step / 10, images=9) for step in range(3)] for loss in (1, 5))
    losses = [{"a": easy[0], "b": hard[0]}, {"a": easy[1]}, {"a": easy[2], "b": hard[2]}]
    assert FedProx(mu="adaptive").next_mu(losses) == 0.1


# Size, curvature and optimum of each site's loss, curvature / 2 (w - optimum)^2.
QUADRATICS = {
    "a": (20, [4.0, 0.5], [2.0, -1.0]),
    "b": (200, [0.5, 1.0], [-1.0, 3.0]),
    "c": (80, [1.0, 5.0], [0.0, 0.0]),
}
SIZES = {site: size for site, (size, _, _) in QUADRATICS.items()}


def distance_after_federating(fit, scaffold):
    network = nn.ParameterDict({"w": torch.zeros(2)})
    w, variate = np.zeros(2, np.float32), np.zeros(2, np.float32)
    states, variates = {site: {} for site in SIZES}, {site: {} for site in SIZES}
    for number in range(fit.rounds):
        weights, changes = {}, {}
        for site, (_, curvature, optimum) in QUADRATICS.items():
            network.load_state_dict({"w": torch.tensor(w)})
            optimizer = build_optimizer(network, fit, states[site])
            control = ControlVariates(trainable(network), {"w": torch.tensor(variate)}, variates[site])

            def loss(curvature=curvature, optimum=optimum):
                return (torch.tensor(curvature) * (network["w"] - torch.tensor(optimum)) ** 2).sum() / 2

            steps = [Step([loss], 1, learning_rate(fit, number + i / 8)) for i in range(8)]
            optimize(steps, optimizer, control if scaffold else Correction())
            weights[site], states[site] = (
                {"w": network["w"].detach().numpy().copy()},
                optimizer_state(optimizer),
            )
            changes[site], variates[site] = (
                {"w": control.update()["variates"]["w"].numpy()},
                control.state()["variate"],
            )
        w, variate = weighted_sum(weights, SIZES)["w"], variate + weighted_sum(changes, SIZES)["w"]
    stiffness = np.array([np.multiply(size, curvature) for size, curvature, _ in QUADRATICS.values()])
    optimum = (stiffness * [optimum for _, _, optimum in QUADRATICS.values()]).sum(0) / stiffness.sum(0)
    return np.linalg.norm(w - optimum)


@pytest.mark.parametrize(
    ("optimizer", "momentum", "lr"),
    [("sgd", 0, 0.05), ("sgd", 0.9, 0.01), ("adam", 0, 0.02), ("adamw", 0, 0.02)],
)
def test_scaffold_ends_ten_times_nearer_the_size_weighted_optimum_than_fedavg(optimizer, momentum, lr):
    fit = FitSettings(
        optimizer=optimizer, momentum=momentum, lr=lr, weight_decay=0, rounds=60, schedule="constant"
    )
    assert 10 * distance_after_federating(fit, scaffold=True) < distance_after_federating(fit, scaffold=False)


def test_under_plain_sgd_the_variate_is_option_two_of_the_paper():
    w = nn.Parameter(torch.tensor([1.0, 2.0]))
    start, c, own = w.detach().clone(), torch.tensor([0.3, -0.1]), torch.tensor([0.5, 0.2])
    control = ControlVariates({"w": w}, {"w": c}, {"w": own})
    rates = [0.1, 0.05, 0.02]
    optimize([Step([lambda: (w**4).sum() / 8], 1, rate) for rate in rates], torch.optim.SGD([w]), control)
    torch.testing.assert_close(control.state()["variate"]["w"], own - c + (start - w.detach()) / sum(rates))


def test_a_loss_that_is_not_finite_stops_the_loop():
    w = nn.Parameter(torch.zeros(1))
    with pytest.raises(NotFinite):
        optimize([Step([lambda: w.log().sum()], 1, 0.1)], torch.optim.SGD([w]), Correction())
