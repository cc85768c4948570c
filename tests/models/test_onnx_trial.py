"""Someone else's graph is either read rightly, or refused with advice that leads to the right reading."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
import yaml
from onnx import numpy_helper, parser
from scipy.special import expit, softmax

from ocufed.errors import OcufedError
from ocufed.models.given import read_given
from ocufed.models.onnx_trial import FlatScores, score_photographs
from ocufed.study.classes import classes_of

RANDOM = np.random.default_rng(0)
PHOTOGRAPHS = (RANDOM.integers(40, 200, (40, 1, 1, 3)) + RANDOM.integers(0, 30, (40, 32, 32, 3))).astype("u1")
COLOURS = PHOTOGRAPHS.mean(axis=(1, 2)) / 255
WEIGHTS = RANDOM.normal(0, 4, (3, 5))
WEIGHTS -= WEIGHTS.mean(axis=0)

# Each turns the logits z into the output y.
ENDINGS = {
    "logits": "y = Identity (z)",
    "softmax": "y = Softmax (z)",
    "softmax by hand": "e = Exp (z) s = ReduceSum (e, last) y = Div (e, s)",
    "softmax in float16": "s = Softmax (z) y = Cast <to = 10> (s)",
    "log-softmax": "y = LogSoftmax (z)",
    "sigmoid": "y = Sigmoid (z)",
    "sigmoid by hand": "n = Neg (z) e = Exp (n) s = Add (e, one) y = Reciprocal (s)",
    "sigmoid by tanh": "h = Mul (z, half) t = Tanh (h) s = Mul (t, half) y = Add (s, half)",
    "log-sigmoid": "s = Sigmoid (z) y = Log (s)",
    "percent": "s = Softmax (z) y = Mul (s, hundred)",
    "class": "y = ArgMax <axis = 1> (z)",
}


@pytest.fixture
def write(tmp_path):
    def write(ending="logits", outputs=2, start="Identity (x)", shape="n, 3, 32, 32", gain=1, bias=0, **keys):
        """A linear model of the mean colour, and its description."""
        kind = {"class": "int64", "softmax in float16": "float16"}.get(ending, "float")
        takes = keys.pop("takes", "float")
        axes = "[1, 2]" if shape.endswith("3") else "[2, 3]"
        graph = parser.parse_model(
            f'<ir_version: 8, opset_import: ["": 17]> g ({takes}[{shape}] x) => ({kind}[?, ?] y) {{'
            f"p = {start} m = ReduceMean <axes = {axes}, keepdims = 0> (p) z = Gemm (m, w, b) "
            f"{ENDINGS[ending]} }}"
        )
        constants = {"w": WEIGHTS[:, :outputs] * gain, "b": np.eye(outputs)[-1] * bias, "one": 1, "half": 0.5}
        constants |= {"hundred": 100, "white": 255, "step": 1 / 255}
        tensors = {name: np.float32(value) for name, value in constants.items()} | {"last": np.array([-1])}
        graph.graph.initializer.extend(numpy_helper.from_array(tensors[name], name) for name in tensors)
        onnx.save(graph, tmp_path / "model.onnx")
        task = {"images": "fundus", "labels": "grades" if outputs > 2 else "referable"}
        (tmp_path / "model.yaml").write_text(
            yaml.safe_dump({"task": task, "size": 32, "output": "logits"} | keys)
        )
        return tmp_path / "model.onnx"

    return write


def scores(path, targets=(0, 1) * 20, photographs=PHOTOGRAPHS):
    given = read_given(path)
    rows = pd.DataFrame({"path": range(len(targets)), "target": targets})
    return score_photographs(
        path.read_bytes(),
        given.source,
        [classes_of(given.task)],
        labelled=rows,
        paths=rows["path"],
        load=photographs.__getitem__,
        threads=1,
    )


def expected(outputs=2):
    logits = COLOURS @ WEIGHTS[:, :outputs]
    return softmax(logits, axis=1) if outputs > 1 else np.hstack([expit(-logits), expit(logits)])


def follow_the_advice(path, targets=(0, 1) * 20):
    """Change the description as the refusal says."""
    with pytest.raises(OcufedError) as refusal:
        scores(path, targets)
    (advice,) = re.findall(r"(?:Set|add) `(\w+: \w+)`", str(refusal.value))
    described = path.with_suffix(".yaml")
    described.write_text(yaml.safe_dump(yaml.safe_load(described.read_text()) | yaml.safe_load(advice)))


@pytest.mark.parametrize(
    ("ending", "outputs"),
    [(ending, outputs) for ending in ENDINGS if "softmax" in ending for outputs in (2, 5)]
    + [(ending, 1) for ending in ENDINGS if ending.startswith("sigmoid")]
    + [("logits", outputs) for outputs in (1, 2, 5)],
)
def test_the_wrong_kind_of_output_is_refused_and_the_advice_gives_the_right_scores(write, ending, outputs):
    path = write(ending, outputs, output="probabilities" if ending.startswith("log") else "logits")
    follow_the_advice(path)
    np.testing.assert_allclose(scores(path), expected(outputs), atol=1e-3 if "16" in ending else 1e-5)


@pytest.mark.parametrize("output", ["logits", "probabilities"])
@pytest.mark.parametrize(
    ("ending", "outputs", "cause"),
    [
        ("sigmoid", 5, "a sigmoid for each class"),
        ("sigmoid by hand", 4, "a sigmoid for each class"),
        ("sigmoid by tanh", 2, "a sigmoid for each class"),
        ("log-sigmoid", 1, "logarithm of one probability"),
        ("percent", 2, "percentages"),
        ("class", 2, "no score"),
    ],
)
def test_outputs_that_no_description_fits_are_refused_under_either(write, ending, outputs, cause, output):
    with pytest.raises(OcufedError, match=cause) as refusal:
        read_given(write(ending, outputs, output=output))
    assert "output: logits" not in str(refusal.value)


def test_a_small_logit_is_not_taken_for_a_probability(write):
    path = write(outputs=1, gain=0.03, bias=0.5, output="probabilities")
    follow_the_advice(path)
    np.testing.assert_allclose(scores(path)[:, 1], expit(COLOURS @ WEIGHTS[:, 0] * 0.03 + 0.5), atol=1e-6)


def test_a_mean_and_std_of_0_to_255_are_refused_until_the_description_says_so(write):
    mean, std = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
    path = write(mean=mean.tolist(), std=std.tolist())
    with pytest.raises(OcufedError, match=r"(?s)mean: is on the scale of 0 to 255.*std: is on"):
        read_given(path)
    logits = (COLOURS * 255 - mean) / std @ WEIGHTS[:, :2]
    found = scores(write(mean=mean.tolist(), std=std.tolist(), input_range=255))
    np.testing.assert_allclose(found, softmax(logits, axis=1), atol=1e-4)
    for keys in ({"std": [255] * 3}, {"mean": [127.5] * 3}, {"mean": [0.5] * 3, "input_range": 255}):
        with pytest.raises(OcufedError, match="is on the scale of"):
            read_given(write(**keys))


@pytest.mark.parametrize("start", ["Div (x, white)", "Mul (step, x)"])
def test_a_graph_that_scales_bytes_itself_gets_bytes(write, start):
    path = write(start=start)
    follow_the_advice(path)
    np.testing.assert_allclose(scores(path), expected(), atol=1e-5)
    np.testing.assert_allclose(scores(write(start=start, std=[1 / 255] * 3)), expected(), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gain": 0}, "hardly vary"),
        ({"gain": 0, "ending": "softmax", "output": "probabilities"}, "hardly vary"),
        # Weights that were trained on pixels of 0 to 255.
        ({"gain": 1 / 255}, "hardly vary"),
        ({"gain": 1 / 255, "outputs": 5}, "hardly vary"),
        ({"bias": 40}, "saturated.*'referable'"),
        ({"bias": -40, "outputs": 1, "ending": "sigmoid", "output": "probabilities"}, "saturated.*'non_ref"),
    ],
)
def test_scores_that_tell_no_photographs_apart_are_refused(write, options, cause):
    with pytest.raises(FlatScores, match=cause):
        scores(write(**options))


def test_sound_models_with_little_spread_are_scored(write):
    assert np.ptp(scores(write(gain=0.02))[:, 1]) < 0.05
    # A site without disease, and a model that is sure of it.
    assert scores(write(bias=-40), targets=[0] * 40)[:, 1].max() < 1e-9
    # A model of a rare disease, with a threshold to match.
    rare = scores(write(bias=-15, threshold=float(expit(-15))))[:, 1]
    assert rare.min() < expit(-15) < rare.max() < 1e-3
    # The one photograph that differs comes last.
    alike = np.array([PHOTOGRAPHS[0]] * 39 + [PHOTOGRAPHS[1]])
    np.testing.assert_allclose(scores(write(), photographs=alike)[-2:], expected()[:2], atol=1e-5)


def test_tiny_logits_are_scored_if_the_threshold_divides_the_classes(write):
    logits = COLOURS @ WEIGHTS[:, 0]
    diseased, gain = logits > np.median(logits), 1e-3
    path = write(outputs=1, gain=gain, bias=-gain * np.median(logits))
    found = scores(path, targets=diseased.astype(int))[:, 1]
    assert np.ptp(found) < 0.001 and np.array_equal(found >= 0.5, diseased)
    # The same ranking, with everyone on one side of the threshold.
    with pytest.raises(FlatScores, match="hardly vary"):
        scores(write(outputs=1, gain=gain, bias=1), targets=diseased.astype(int))


def test_alike_photographs_of_one_class_may_get_one_score_from_a_graph_that_responds(write):
    alike, healthy = np.array([PHOTOGRAPHS[0]] * 30), [0] * 30
    np.testing.assert_allclose(scores(write(), healthy, alike), expected()[[0] * 30], atol=1e-5)
    with pytest.raises(FlatScores, match="hardly vary"):
        scores(write(gain=1 / 255), healthy, alike)
    with pytest.raises(FlatScores, match="hardly vary"):
        scores(write(), (0, 1) * 15, alike)


def test_a_graph_for_pixels_of_0_to_1_that_guesses_on_0_to_255_is_refused(write):
    # As in a deep network, the scores of inputs far outside the usual range vary at random.
    path = write(outputs=1, gain=3, start="Sin (x)", input_range=255)
    logits = np.sin(PHOTOGRAPHS / 255).mean(axis=(1, 2)) @ WEIGHTS[:, 0] * 3
    targets = (logits > np.median(logits)).astype(int)
    follow_the_advice(path, targets)
    np.testing.assert_allclose(scores(path, targets)[:, 1], expit(logits), atol=1e-5)


def test_a_graph_for_pixels_of_0_to_255_is_scored_though_it_only_guesses(write):
    logits = COLOURS @ WEIGHTS[:, 0]
    for targets in ((0, 1) * 20, logits > np.median(logits), logits < np.median(logits)):
        found = scores(write(outputs=1, gain=1 / 255, input_range=255), np.array(targets, int))
        np.testing.assert_allclose(found, expected(1), atol=1e-5)


@pytest.mark.parametrize("takes", ["float16", "double"])
def test_an_input_of_another_precision_gives_the_same_scores(write, takes):
    np.testing.assert_allclose(scores(write(start="Cast <to = 1> (x)", takes=takes)), expected(), atol=1e-3)


def test_an_input_of_whole_numbers_gets_the_pixels_as_they_are(write):
    path = write(start="Cast <to = 1> (x)", takes="uint8", gain=1 / 255)
    follow_the_advice(path)
    np.testing.assert_allclose(scores(path), expected(), atol=1e-5)


@pytest.mark.parametrize("shape", ["1, 3, 32, 32", "8, 3, 32, 32", "n, c, h, w"])
def test_fixed_and_free_batches_give_the_same_scores(write, shape):
    np.testing.assert_allclose(scores(write(shape=shape)), expected(), atol=1e-5)


@pytest.mark.parametrize("options", [{"size": 224}, {"shape": "1, 32, 32, 3"}, {"layout": "channels_last"}])
def test_a_wrong_size_or_layout_is_told_the_right_one(write, options):
    path = write(**options)
    follow_the_advice(path)
    np.testing.assert_allclose(scores(path), expected(), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "cause"), [("100000, 3, 32, 32", "fixed at 100000.*free batch"), ("1, 3, 32, 48", "not square")]
)
def test_an_input_that_cannot_be_filled_is_told_how_to_export(write, shape, cause):
    with pytest.raises(OcufedError, match=cause):
        read_given(write(shape=shape))


def test_the_advice_for_weights_in_a_second_file_works(write, tmp_path):
    path = write()
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    with pytest.raises(OcufedError, match="external_data=False") as refusal:
        read_given(path)
    (program,) = re.findall(r'python -c "(.*)"', str(refusal.value))
    subprocess.run([sys.executable, "-c", program.replace("MODEL", "model")], cwd=tmp_path, check=True)
    path.with_suffix(".yaml").rename(tmp_path / "WHOLE.yaml")
    np.testing.assert_allclose(scores(tmp_path / "WHOLE.onnx"), expected(), atol=1e-5)
