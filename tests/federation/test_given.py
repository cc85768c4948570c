"""A finished model, Ocufed's own or an ONNX graph, tested as it is."""

import hashlib
import re

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from onnx import helper, numpy_helper, parser
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from in_process import Federation
from ocufed.cli.main import main
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.transforms import to_tensor
from ocufed.errors import OcufedError
from ocufed.evaluation.estimates import Estimate
from ocufed.federation.shareables import read_tensors
from ocufed.inference.export import export
from ocufed.messages import CAUSES
from ocufed.methods.given import Source
from ocufed.models.ensemble import load_ensemble
from ocufed.models.given import read_given, validation_study
from ocufed.models.model_file import load_model, save_model
from ocufed.report.answers import _does_it_work
from ocufed.report.build import build_report
from ocufed.report.results import headline, read_results
from ocufed.study.proposal import sha256_of
from small_sites import marked_files, site_flags, write_study

DESCRIPTION = """
task: {images: fundus}
preprocessing: {method: none}
size: 32
output: logits
mean: [0.5, 0.5, 0.5]
std: [0.25, 0.25, 0.25]
threshold: 0.7
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory, two_sites):
    folder = tmp_path_factory.mktemp("trained")
    hospitals = Federation(folder, two_sites)
    hospitals.run(write_study(folder, train={"rounds": 2, "lr": 0.01}), "model.ensemble=2")
    members, info = load_model(hospitals.download / "models/fedavg/fold-0.safetensors")
    aim = {"threshold": 0.4321, "operating_point": "sensitivity", "target": 0.9}
    save_model(folder / "model.safetensors", members, info.with_finding("", **aim))
    return folder / "model.safetensors"


def brightest(body="score = ReduceMax <keepdims = 0> (image)"):
    header = '<ir_version: 8, opset_import: ["": 17, "vendor": 1]>'
    return parser.parse_model(f"{header} g (float[1, 3, 32, 32] image) => (float score) {{ {body} }}")


def save(folder, graph, description=DESCRIPTION):
    (folder / "theirs.onnx").write_bytes(graph.SerializeToString())
    (folder / "theirs.yaml").write_text(description)
    return folder / "theirs.onnx"


def figures(hospitals, site):
    results = read_results(hospitals.download).query(f"site == '{site}' and fold == 'all' and arm == 'given'")
    return results.set_index("metric")["value"]


def test_every_image_is_scored_with_the_weights_and_threshold_untouched(federation, all_sites, model):
    hospitals = federation(
        {site: all_sites[site] for site in ("north", "coast")}, policy={"tasks": ["evaluate"]}
    )
    study = validation_study(model, ["north", "coast"])
    record = hospitals.run(study, "privacy.secure_aggregation=true", given={"given": model})
    rows = SiteData(all_sites["coast"], record.study).rows
    with torch.no_grad():
        score = load_ensemble(model)[0](to_tensor(np.stack([read_image(path) for path in rows["path"]])))[
            :, 1
        ]
    scored = pd.read_csv(hospitals.output("coast") / "scores/given/global-fold-0.csv")
    np.testing.assert_allclose(scored["p_1"], score, atol=1e-5)
    assert figures(hospitals, "coast")["accuracy"] == ((score.numpy() >= 0.4321) == rows["target"]).mean()
    assert {task for _, task, _, _ in hospitals.answers} == {"describe", "score", "summarise", "finish"}
    page = build_report(hospitals.download).read_text()
    assert "Does it work here?" in page and "Site north set aside" in page
    assert re.search(r"The given model “given” \(SHA-256 \w{12}\) was tested unchanged", page)
    assert "At coast, “given” had an AUC of" in page
    for false in (
        "Which model should I use",
        "Did joining help",
        "training site",
        "were trained",
        "optimizer",
        "held out",
        "0.5 or more",
    ):
        assert false not in page
    assert "given at north: " in headline(hospitals.download)


def test_a_given_model_is_compared_with_trained_arms_on_their_folds(federation, model, tmp_path):
    arms = {"given": {"strategy": "given"}, "new": {"strategy": "fedavg"}}
    evaluation = {"folds": 2, "operating_point": "youden"}
    study = write_study(tmp_path, arms=arms, train={"rounds": 1}, evaluation=evaluation, final=True)
    hospitals = federation()
    assert hospitals.run(study, given={"given": model}).finished
    page = build_report(hospitals.download).read_text()
    assert "Did joining help?" in page and "Does it work here?" in page and "new vs given" in page
    assert [path.name for path in (hospitals.download / "models").iterdir()] == ["new"]


def test_an_onnx_graph_runs_only_where_the_policy_allows_it(federation, all_sites, tmp_path):
    path, sites = save(tmp_path, brightest()), {"coast": all_sites["coast"]}
    study = validation_study(path, ["coast"])
    assert "its policy does not accept" in federation(sites).run(study, given={"given": path}).failure

    hospitals = federation(sites, policy={"onnx_models": True})
    rows = SiteData(sites["coast"], hospitals.run(study, given={"given": path}).study).rows
    score = expit(np.array([read_image(each).max() / 255 * 4 - 2 for each in rows["path"]]))
    found = figures(hospitals, "coast")
    assert found["auc"] == pytest.approx(roc_auc_score(rows["target"], score))
    assert found["brier"] == pytest.approx(((score - rows["target"]) ** 2).mean(), abs=1e-6)
    assert found["sensitivity"] == (score[rows["target"] == 1] >= 0.7).mean()

    other = brightest("score = vendor.Run (image)").SerializeToString()

    def swap(site, task, config, shareable):
        for kind in read_tensors(shareable):
            shareable["DXO"]["data"][kind].data = {"graph": np.frombuffer(other, np.uint8)}

    hospitals.before = swap
    assert "ONNX model was refused there" in hospitals.run(study, given={"given": path}).failure
    log = tmp_path / "kits-1/coast/results/errors.log"
    assert "another ONNX graph than the one that the study names" in log.read_text()

    # A job that was edited to name the other graph gets past that check, and the site still refuses it.
    job = next(hospitals.folder.glob("jobs/*"))
    (job / "app_server/config/given-given.model").write_bytes(other)
    for copy in job.glob("*/config/study.yaml"):
        copy.write_text(copy.read_text().replace(sha256_of(path), hashlib.sha256(other).hexdigest()))
    assert "ONNX model was refused there" in hospitals.submit(job).failure
    assert "custom operator" in log.read_text()


def test_a_graph_with_the_default_scaling_gets_its_report(federation, all_sites, tmp_path):
    path = save(tmp_path, brightest(), re.sub("(mean|std): .*", "", DESCRIPTION))
    hospitals = federation({"coast": all_sites["coast"]}, policy={"onnx_models": True})
    hospitals.run(validation_study(path, ["coast"]), given={"given": path})
    assert "Does it work here?" in build_report(hospitals.download).read_text()


def test_an_exported_model_validates_with_its_own_scores_however_weak(federation, all_sites, model, tmp_path):
    members, info = load_model(model)
    members = [each | {"head.weight": each["head.weight"] / 1000} for each in members]
    save_model(tmp_path / "weak.safetensors", members, info)
    export(tmp_path / "weak.safetensors", tmp_path / "weak.onnx")
    scores = []
    for path in (tmp_path / "weak.safetensors", tmp_path / "weak.onnx"):
        hospitals = federation({"coast": all_sites["coast"]}, policy={"onnx_models": True})
        hospitals.run(validation_study(path, ["coast"]), given={"given": path})
        assert "Does it work here?" in build_report(hospitals.download).read_text()
        scores.append(pd.read_csv(hospitals.output("coast") / "scores/given/global-fold-0.csv")["p_1"])
    assert 0 < np.ptp(scores[0]) < 0.01
    np.testing.assert_allclose(*scores, atol=1e-6)


def test_flat_scores_are_refused_before_the_run_and_by_a_real_site(federation, all_sites, tmp_path):
    body = (
        "top = ReduceMax <keepdims = 0> (image) k = Constant <value = float {0.001}> () score = Mul (top, k)"
    )
    path, site = save(tmp_path, brightest(body)), all_sites["coast"]
    words = ["validate", str(path), f"--site=coast={site}", f"--out={tmp_path / 'run'}"]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 1 and "at site coast" in result.output and "hardly vary" in result.output
    assert not (tmp_path / "run").exists()

    hospitals = federation({"coast": site}, policy={"onnx_models": True})
    record = hospitals.run(validation_study(path, ["coast"]), given={"given": path})
    assert not record.finished and CAUSES["flat_scores"] in record.failure
    assert not list(hospitals.output("coast").glob("scores/*/*")) and not marked_files(hospitals.download)


def external_constant():
    tensor = numpy_helper.from_array(np.zeros(1, np.float32))
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    graph = brightest()
    graph.graph.node.append(helper.make_node("Constant", [], ["unused"], value=tensor))
    return graph


def with_function():
    graph = brightest()
    graph.functions.add(name="Relu", domain="")
    return graph


BRANCH = "b () => (float x) { x = vendor.Run (image) }"


@pytest.mark.parametrize(
    ("graph", "description", "cause"),
    [
        (external_constant(), DESCRIPTION, "external data"),
        (with_function(), DESCRIPTION, "functions of its own"),
        (
            brightest(f"score = If (image) <then_branch = {BRANCH}>"),
            DESCRIPTION,
            "custom operator 'vendor.Run'",
        ),
        (brightest("score = SimplifiedLayerNormalization (image)"), DESCRIPTION, "custom operator"),
        (brightest("score = Loop (image)"), DESCRIPTION, "might never end"),
        (brightest(), DESCRIPTION.replace("32", "64"), "takes images of 32 by 32 pixels.*Set `size: 32`"),
        (brightest(), DESCRIPTION.replace("logits", "probabilities"), "no probabilities"),
        (brightest(), DESCRIPTION.replace("fundus", "fundus, labels: grades"), "1 values for 5 classes"),
        (brightest(), DESCRIPTION.replace("size", "side"), "Did you mean 'size'"),
    ],
)
def test_a_bad_graph_or_description_is_refused(tmp_path, graph, description, cause):
    with pytest.raises(OcufedError, match=cause):
        read_given(save(tmp_path, graph, description))


def test_the_commands_check_the_given_model(model, two_sites, tmp_path):
    study = str(write_study(tmp_path, sites=[], external=list(two_sites), arms={"a": {"strategy": "given"}}))

    def said(*words):
        return CliRunner().invoke(main, [*words]).output

    check, given = ("check", study, *site_flags(two_sites)), f"--given=a={model}"
    assert "Add --given a=MODEL" in said(*check)
    assert "is ready" in (text := said(*check, given)) and "site south: sets aside 19 patients" in text
    assert "the model has 'non_referable, referable'" in said(*check, given, "--set=task.labels=grades")
    assert "does not cover given arms" in said(*check, given, "--set=privacy.epsilon=3")
    assert "Wrote the job" in said("job", study, given, f"--out={tmp_path / 'job'}")
    assert len(list((tmp_path / "job/app_site/config").iterdir())) == 2


@pytest.mark.parametrize(
    ("auc", "sensitivity", "specificity", "heading"),
    [
        (0.5, (0.95, 1), (0.9, 1), "Not shown"),
        (0.9, (0.7, 0.8), (0.9, 1), "It misses its target of 90% sensitivity"),
        (0.9, (0.85, 0.95), (0.9, 1), "may or may not"),
        (0.9, (0.97, 1), (0.5, 0.6), "at a cost in false alarms"),
        (0.9, (0.91, 0.97), (0.85, 0.95), "It meets"),
    ],
)
def test_the_answer_follows_the_intervals(auc, sensitivity, specificity, heading):
    ends = {"auc": (auc, 1), "sensitivity": sensitivity, "specificity": specificity}
    metrics = {name: Estimate(low=float(low), high=float(high)) for name, (low, high) in ends.items()}
    source = Source(sha256="0" * 64, threshold=0.5, operating_point="sensitivity", target=0.9)
    assert heading in _does_it_work(source, metrics)[1]


def test_a_target_for_patients_is_not_judged_by_images():
    source = Source(
        sha256="0" * 64, threshold=0.5, operating_point="sensitivity", target=0.9, by_patient=True
    )
    good, low = Estimate(value=0.95, low=0.92, high=0.97), Estimate(value=0.8, low=0.75, high=0.85)
    by_image = {"auc": good, "sensitivity": low, "specificity": good}
    by_patient = {"patient_sensitivity": good, "patient_specificity": good}
    assert _does_it_work(source, by_image | by_patient)[0] == "better"
    assert _does_it_work(source, by_image)[0] == "unsettled"


def test_a_model_that_ranks_backwards_is_called_worse_than_guessing():
    metrics = {"auc": Estimate(value=0.147, low=0.088, high=0.235)}
    verdict, heading = _does_it_work(Source(sha256="0" * 64, threshold=0.5), metrics)
    assert verdict == "worse" and "order of its classes" in heading
