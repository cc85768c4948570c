"""The model files of a study of several findings, and their uses. The sites are synthetic."""

import json
import shutil

import cv2
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from click.testing import CliRunner
from PIL import Image
from safetensors import safe_open

from finding_sites import EXACT_HEAD, FINDINGS, POLICY, SCREENING, draw, make_finding_site
from in_process import Federation
from ocufed.cli.main import main
from ocufed.data.transforms import to_tensor
from ocufed.errors import OcufedError
from ocufed.inference.adaptation import AdaptOptions, adapt
from ocufed.inference.attention import attention_maps
from ocufed.inference.decision import FindingScore, used_thresholds
from ocufed.inference.export import export
from ocufed.inference.prediction import PredictOptions, run_prediction
from ocufed.inference.scoring import examine
from ocufed.inference.screening.decisions import Outcome, decide
from ocufed.inference.screening.options import PatientOptions
from ocufed.inference.screening.roster import read_roster
from ocufed.models.ensemble import build_ensemble, load_ensemble
from ocufed.models.given import validation_study, with_given
from ocufed.models.model_file import load_model, save_model
from ocufed.study.loading import interpret
from ocufed.study.planner import plan_study
from ocufed.training.start import head_fits
from small_sites import MARKER

STUDY = SCREENING | EXACT_HEAD | {"sites": ["north", "south"]}


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def hospitals(finding_sites, tmp_path_factory):
    """`north` labels retinopathy and oedema, and `south` retinopathy and glaucoma."""
    sites = {name: finding_sites[name] for name in ("north", "south")}
    hospitals = Federation(tmp_path_factory.mktemp("models-of-findings"), sites, policy=POLICY)
    arms = {"joint": {"strategy": "fedavg"}, "alone": {"strategy": "local"}}
    hospitals.run(STUDY | {"arms": arms, "final": True})
    return hospitals


@pytest.fixture(scope="module")
def model(hospitals):
    return hospitals.download / "models/joint/final.safetensors"


def test_the_file_has_each_finding_in_a_format_that_earlier_releases_refuse(model):
    _, info = load_model(model)
    assert [(each.name, each.labelled_at, each.refers) for each in info.findings] == [
        ("retinopathy", ("north", "south"), True),
        ("oedema", ("north",), True),
        ("glaucoma", ("south",), False),
    ]
    assert info.by_name["oedema"].definition.positive == ("1", "2")
    assert all(0 < each.threshold < 1 and each.target == 0.9 for each in info.findings)
    with safe_open(model, "numpy") as file:
        assert json.loads(file.metadata()["ocufed"])["format_version"] == 2


def test_a_local_model_has_only_the_findings_that_its_site_labels(hospitals):
    ensemble, info = load_ensemble(hospitals.output("south") / "models/alone/local-final.safetensors")
    assert list(info.by_name) == ["retinopathy", "glaucoma"]
    # The rows of oedema, which were left out, never moved from zero.
    assert ensemble.members[0].head.weight.abs().sum(dim=1).min() > 0
    probabilities = ensemble(torch.rand(3, 3, 32, 32))
    torch.testing.assert_close(probabilities.view(3, 2, 2).sum(dim=2), torch.ones(3, 2))


def test_a_sites_page_has_the_findings_that_it_labels(hospitals):
    page = (hospitals.output("south") / "errors.html").read_text()
    assert "joint: global model, fold 0, glaucoma" in page and "oedema" not in page
    scores = pd.read_csv(hospitals.output("south") / "scores/joint/global-fold-0.csv")
    known = scores[(scores["split"] == "test") & (scores["target:glaucoma"] >= 0)]
    _, info = load_model(hospitals.download / "models/joint/final.safetensors")
    wrong = (known["p_5"] >= info.by_name["glaucoma"].threshold) != known["target:glaucoma"]
    assert f"glaucoma</h2>\n<p>Wrong on {wrong.sum()} of {len(known)} test" in page


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """Patient 1 is healthy. The right eyes of patients 2, 3 and 4 each show one finding."""
    folder, rng = tmp_path_factory.mktemp("day"), np.random.default_rng(5)
    for patient, findings in enumerate(([], ["retinopathy"], ["oedema"], ["glaucoma"]), 1):
        Image.fromarray(draw(rng, [])).save(folder / f"{patient}_left.png")
        Image.fromarray(draw(rng, findings)).save(folder / f"{patient}_right.png")
    return folder


@pytest.mark.parametrize(("at", "name"), list(enumerate(FINDINGS)))
def test_predict_gives_each_findings_score_and_call(at, name, model, day, tmp_path):
    # The small network mixes up the spots, so only one finding's threshold can be reached.
    given = dict.fromkeys(FINDINGS, 1) | {name: 0.25}
    options = PredictOptions(tmp_path / "out.csv", tmp_path / "maps", tmp_path / "patients.csv", given)
    result, (ensemble, info) = run_prediction(model, day, options), load_ensemble(model)
    patient, image = str(at + 2), f"{at + 2}_right.png"
    logits = ensemble.members[0](to_tensor(examine(day / image, info.preprocessing)[0][None]))[0]
    score = pytest.approx(float((logits[2 * at + 1] - logits[2 * at]).sigmoid()), abs=1e-5)

    row = pd.read_csv(options.out, index_col="image").loc[image]
    assert (row[f"score:{name}"], row["map"], result.mapped[image]) == (score, name, name)
    assert [row[f"positive:{each}"] for each in FINDINGS] == [each == name for each in FINDINGS]
    assert result.photograph_scores[image][name] == FindingScore(score, reaches=True)
    assert result.patient_scores[patient][name] == FindingScore(score, reaches=True)
    assert result.patient_scores["1"][name].reaches is False
    row = pd.read_csv(options.patients, index_col="patient").loc[int(patient)]
    assert row[f"score:{name}"] == score and row[f"positive:{name}"]
    assert f"Right eye: {image} reaches the threshold for {name}" in row["reason"]
    # The drawings do not look like retinas, so nobody is cleared.
    assert row["decision"] == ("retake" if name == "glaucoma" else "refer")
    assert cv2.imread(str(tmp_path / "maps" / f"{image}.png"))[:24, 384:480].min(axis=2).max() > 240


def decisions(info, folder, given=None, **right_eyes):
    """Return the decision and reason of each patient, given their right eye's three scores, or None."""
    eyes = {f"{patient[1:]}_left.png": (0, 0, 0) for patient in right_eyes}
    eyes |= {f"{patient[1:]}_right.png": scores for patient, scores in right_eyes.items()}
    outcomes = {name: Outcome(each and dict(zip(FINDINGS, each, strict=True))) for name, each in eyes.items()}
    for name in eyes:
        (folder / name).touch()
    roster = read_roster(folder, list(eyes), PatientOptions(), [])
    found = decide(roster, outcomes, [], used_thresholds(info, given or {}), both_eyes=True)
    return [(each.decision, each.reason) for each in found]


def test_any_referring_finding_refers_at_its_own_threshold(model, tmp_path):
    given = {"retinopathy": 0.6, "oedema": 0.2, "glaucoma": 0.5}
    scores = {
        "p11": (0.59, 0.19, 0),
        "p22": (0, 0.2, 0),
        "p33": (0, 0, 0.9),
        "p44": (0, np.nan, 0),
        "p55": None,
    }
    found = decisions(load_model(model)[1], tmp_path, given, **scores)
    assert [each for each, _ in found] == ["no referral", "refer", "no referral", "refer", "retake"]
    assert found[0][1] == "Both eyes are below the threshold for retinopathy, oedema."
    assert found[1][1] == "Right eye: 22_right.png reaches the threshold for oedema."
    assert (
        "without referring for it: Right eye: 33_right.png reaches the threshold for glaucoma" in found[2][1]
    )


@pytest.mark.parametrize(("lacking", "healthy"), [("oedema", ""), ("glaucoma", "no referral")])
def test_nobody_is_cleared_while_a_referring_finding_lacks_a_threshold(lacking, healthy, model, tmp_path):
    info = load_model(model)[1].with_finding(lacking, threshold=0.5, threshold_problem="no_validation")
    well, ill = decisions(info, tmp_path, p11=(0, 0, 0), p22=(1, 0, 0))
    assert (well[0], ill[0]) == (healthy, "refer")
    assert ("no threshold for oedema" in well[1]) == (lacking == "oedema")
    assert decisions(info, tmp_path, {lacking: 0.5}, p11=(0, 0, 0))[0][0] == "no referral"


@pytest.mark.parametrize(
    ("typed", "code", "said"),
    [
        (["oedema=0.25", "glaucoma=1"], 0, "oedema: The threshold of 0.25 was given"),
        (["0.3"], 1, "such as --threshold retinopathy=0.3"),
        (["edema=0.3"], 1, "no finding 'edema'"),
        (["oedema=30"], 1, "from 0 to 1"),
        (["oedema=0.3", "0.2"], 2, "one number alone"),
        (["oedema=0.3", "oedema=0.2"], 2, "given twice"),
    ],
)
def test_a_given_threshold_names_its_finding(typed, code, said, model, day, tmp_path):
    options = [word for each in typed for word in ("--threshold", each)]
    result = invoke("predict", model, day / "1_left.png", "--out", tmp_path / "out.csv", *options)
    assert result.exit_code == code and said in result.output


def test_a_model_that_refers_for_nothing_decides_nothing(model, day, tmp_path):
    members, info = load_model(model)
    for each in info.findings:
        info = info.with_finding(each.name, definition=each.definition.model_copy(update={"refer": False}))
    save_model(tmp_path / "model", members, info)
    with pytest.raises(OcufedError, match="can clear nobody"):
        run_prediction(tmp_path / "model", day, PredictOptions(patients=tmp_path / "patients.csv"))


def test_a_findings_map_is_that_of_a_model_of_it_alone(model):
    (state,), info = load_model(model)
    own = state | {name: state[name][2:4] for name in ("head.weight", "head.bias")}
    alone = build_ensemble([own], info.model_copy(update={"findings": info.findings[1:2]}))
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    maps = attention_maps(build_ensemble([state], info), images, torch.tensor([2, 3]))
    assert maps.any() and maps == pytest.approx(attention_maps(alone, images, torch.tensor([0, 1])), abs=1e-4)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """It labels retinopathy, and glaucoma in four patients only."""
    return make_finding_site(
        tmp_path_factory.mktemp("clinic"), 24, ["retinopathy", "glaucoma"], 7, unknown=20
    )


def test_adapt_refits_only_what_the_clinic_labels(model, clinic, tmp_path):
    result = invoke("adapt", model, clinic, "--out", tmp_path / "new", "--name", "clinic")
    assert result.exit_code == 0 and "retinopathy:\n" in result.output
    assert f"oedema: its head and threshold stay as they were. {clinic} has no labels" in result.output
    assert f"glaucoma: its head and threshold stay as they were. {clinic} has too few" in result.output
    ((old,), before), ((new,), after) = load_model(model), load_model(tmp_path / "new")
    for name in ("head.weight", "head.bias"):
        assert torch.equal(new[name][2:], old[name][2:]) and not torch.equal(new[name][:2], old[name][:2])
    assert after.findings[1:] == before.findings[1:] and after.lineage[:-1] == before.lineage
    assert after.findings[0].labelled_at == ("north", "south", "clinic")


def test_a_finding_is_adapted_as_in_a_model_of_it_alone(model, tmp_path):
    site = make_finding_site(tmp_path, 24, ["retinopathy", "glaucoma"], seed=8, unknown=5)
    (state,), info = load_model(model)
    own = state | {name: state[name][4:] for name in ("head.weight", "head.bias")}
    save_model(tmp_path / "alone", [own], info.model_copy(update={"findings": info.findings[2:]}))
    ours, alone = (
        adapt(each, site, AdaptOptions()).gains["glaucoma"] for each in (model, tmp_path / "alone")
    )
    assert ours.patients == 19 and ours.threshold == pytest.approx(alone.threshold, abs=1e-3)


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "model.onnx"
    export(model, out)
    return out


def test_the_export_has_each_findings_probabilities_and_its_part_of_the_card(exported, model):
    images = np.random.default_rng(0).random((2, 3, 32, 32), np.float32)
    (probabilities,) = onnxruntime.InferenceSession(exported).run(None, {"images": images})
    assert probabilities.reshape(2, 3, 2).sum(axis=2) == pytest.approx(1, abs=1e-5)
    card = exported.with_name("model-card.md").read_text()
    _, output, performance = card.split("\n### glaucoma\n\n")
    assert output.startswith("This finding is reported") and "| 5 | glaucoma | yes |" in output
    assert f"a score of {load_model(model)[1].by_name['glaucoma'].threshold} or more" in output
    assert "| south |" in performance and "| north |" not in performance


def test_the_model_and_its_export_validate_alike_at_a_clinic_with_some_labels(
    federation, model, exported, tmp_path
):
    site, scores = make_finding_site(tmp_path, 20, ["retinopathy", "glaucoma"], seed=9), []
    for path in (model, exported):
        hospitals = federation({"clinic": site}, policy=POLICY | {"onnx_models": True})
        study = hospitals.run(validation_study(path, ["clinic"]), given={"given": path}).study
        # The lines of progress are kept by stage.
        assert len(set(plan_study(study).stages.values())) == 1
        for each in load_model(model)[1].findings:
            assert study.arms["given"].source.about(each.name).threshold == each.threshold
        scores.append(pd.read_csv(hospitals.output("clinic") / "scores/given/global-fold-0.csv"))
    assert scores[1].filter(like="p_").to_numpy() == pytest.approx(scores[0].filter(like="p_"), abs=1e-4)
    assert set(scores[0]["target:oedema"]) == {-1} and set(scores[0]["target:glaucoma"]) == {0, 1}


@pytest.mark.parametrize("names", [FINDINGS, [*reversed(FINDINGS)], ["retinopathy", "oedema"]])
def test_a_study_must_have_the_models_findings_in_their_order(names, model):
    fits, task = names is FINDINGS, {"images": "fundus", "findings": {name: FINDINGS[name] for name in names}}
    arms = {"old": {"strategy": "given"}, "new": {"strategy": "fedavg"}}
    file = with_given(interpret(STUDY | {"task": task, "arms": arms}), {"old": model})
    assert any("the model's findings are" in each.text for each in file.problems) != fits
    assert head_fits(load_model(model)[1], file.readable, file.readable.model) == fits


def test_a_description_names_one_finding(exported, tmp_path):
    shutil.copy(exported, tmp_path)
    description = {"task": SCREENING["task"], "size": 32, "output": "probabilities"}
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(description))
    with pytest.raises(OcufedError, match="can describe only one"):
        validation_study(tmp_path / "model.onnx", ["clinic"])


def test_a_withdrawal_reaches_the_scores_and_errors_of_several_findings(hospitals, finding_sites, tmp_path):
    site = shutil.copytree(finding_sites["south"], tmp_path / "site")
    run = shutil.copytree(hospitals.output("south"), tmp_path / "runs" / "run")
    scores = run / "scores/joint/global-fold-0.csv"
    before = pd.read_csv(scores, dtype=str)
    patient = before["patient"][0]
    assert patient.startswith(MARKER)
    result = invoke("withdraw", site, patient, "--results", run, "--yes")
    assert result.exit_code == 0, result.output
    assert pd.read_csv(scores, dtype=str).equals(before[before["patient"] != patient].reset_index(drop=True))
    assert not any(f"{patient}," in path.read_text() for path in run.rglob("*.csv"))
