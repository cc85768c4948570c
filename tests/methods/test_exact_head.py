import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ocufed.methods.head import BIAS, WEIGHT, blank_head, moments, solve_head


def problem(classes, seed=0):
    rng = np.random.default_rng(seed)
    targets = rng.integers(classes, size=300)
    features = (rng.normal(size=(300, 12)) + rng.normal(size=(classes, 12))[targets] / 2) * rng.uniform(
        0.1, 9, 12
    ) + 5
    features[:, 0] = 3  # a feature that never varies

    def logs(head):
        return log_softmax(features @ head[WEIGHT].T + head[BIAS], axis=1)

    def gradient(head):
        errors = (np.exp(logs(head)) - np.eye(classes)[targets]) / len(targets)
        return -logs(head)[np.arange(300), targets].mean(), {WEIGHT: errors.T @ features, BIAS: errors.sum(0)}

    return features, targets, logs, gradient


@pytest.mark.parametrize("classes", [2, 5])
def test_the_head_is_scikit_learns_with_c_as_the_inverse_penalty(classes):
    features, targets, logs, gradient = problem(classes)
    head, _, converged = solve_head(gradient, blank_head(classes, 12), moments(features), 20, 300, rounds=100)
    theirs = make_pipeline(StandardScaler(), LogisticRegression(C=1 / 20, tol=1e-9)).fit(features, targets)
    np.testing.assert_allclose(np.exp(logs(head)), theirs.predict_proba(features), atol=2e-3)
    assert converged


def test_the_search_keeps_to_its_rounds_and_returns_its_best():
    features, _, _, gradient = problem(2)
    losses = []

    def counted(head):
        losses.append(gradient(head)[0])
        return gradient(head)

    head, kept, converged = solve_head(counted, blank_head(2, 12), moments(features), 1e-9, 300, rounds=3)
    assert not converged and len(losses) == 3 and gradient(head)[0] == min(losses) == losses[kept - 1]


def test_a_large_penalty_holds_the_weights_at_their_origin():
    features, _, _, gradient = problem(2)
    origin = {WEIGHT: np.full((2, 12), 0.01, np.float32) * [[1], [-1]], BIAS: np.zeros(2)}
    held, free = (solve_head(gradient, origin, moments(features), p, 300, 100)[0][WEIGHT] for p in (1e6, 1))
    assert np.abs(held - origin[WEIGHT]).max() < 1e-3 < np.abs(free - origin[WEIGHT]).max()
