import numpy as np

from ocufed.methods.fedadam import FedAdam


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
