import numpy as np

from ocufed.methods.fedadam import FedAdam
from ocufed.study.loading import load_study


def test_two_rounds_worked_by_hand():
    adam = FedAdam(server_lr=2, beta1=0.5, beta2=0.75, tau=2)
    weights = {"w": np.float32([1]), "running_var": np.float32([1])}
    state = adam.first_state({"w": weights["w"]})

    # The change is 2: m = 1, v = 3/4 x 4 + 1/4 x 4 = 4, and the step is 2 x 1 / (2 + 2).
    mean = {"w": np.float32([3]), "running_var": np.float32([0.01])}
    weights, state = adam.step(weights, {"weights": mean}, state, ["w"])
    np.testing.assert_equal(weights, {"w": [1.5], "running_var": np.float32([0.01])})

    # The change is -2: m = -1/2, v = 4, and the step is 2 x -1/2 / (2 + 2).
    weights, state = adam.step(weights, {"weights": mean | {"w": np.float32([-0.5])}}, state, ["w"])
    np.testing.assert_equal((weights["w"], state), ([1.25], {"m": {"w": [-0.5]}, "v": {"w": [4]}}))
    assert weights["w"].dtype == np.float32


def test_by_default_a_step_has_adams_direction_and_the_length_of_the_mean_change():
    study = load_study("three-hospitals", ["arms.fedprox.strategy=fedadam"])
    assert (study.arms["fedprox"].server_lr, study.arms["fedavg"].server_lr) == ("auto", 0.01)

    adam = FedAdam(server_lr="auto", beta1=0.5, beta2=0.75, tau=1e-9)
    weights = {"w": np.float32([0, 0]), "still": np.float32([1])}
    mean = {"w": np.float32([1, -7]), "still": np.float32([1])}
    # In the first round Adam's direction is the sign, and the change is 5 sqrt(2) long.
    new, _ = adam.step(weights, {"weights": mean}, adam.first_state(weights), list(weights))
    np.testing.assert_allclose(new["w"], [5, -5], rtol=1e-6)
    assert new["still"] == 1 and new["w"].dtype == np.float32
