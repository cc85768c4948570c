"""Runs in which a sentence would be false if it were written from the study's wishes."""

import pytest

from evaluation.synthetic_scores import make_sites, make_study, run_exchanges, run_private
from ocufed.evaluation.estimates import Estimate
from ocufed.evaluation.operating_point import OperatingPoint
from ocufed.report.build import build_report
from ocufed.report.cautions import cautions
from ocufed.report.figure import drawing
from ocufed.report.results import headline, read_results
from ocufed.report.run import open_run
from ocufed.report.sections import Section
from ocufed.report.sections.checklists import checklists_section
from ocufed.report.sections.cohort import cohort_section
from ocufed.report.sections.methods import methods_section
from ocufed.report.sections.performance import auc_tables
from ocufed.report.sections.rounds import MEASURES, mean_curve, rounds_section
from ocufed.report.sections.traffic import traffic_section
from ocufed.study.records import Traffic
from report.synthetic_run import write_run

LOCAL, FEDERATED = {"strategy": "local"}, {"strategy": "fedavg"}
ARMS = {"alone": LOCAL, "joint": FEDERATED}
HEAD = {"model": {"trainable": "head"}, "train": {"optimizer": "lbfgs", "rounds": 5}}


@pytest.fixture
def finished(tmp_path):
    def make(edit=None, patients=100, released=False, **changes):
        study = make_study(**{"arms": ARMS, "external": []} | changes)
        sites = make_sites(study, patients=patients)
        return open_run(write_run(tmp_path, study, sites, edit, released=released))

    return make


def said(run):
    """The methods and the cautions."""
    return " ".join([*(block.text for block in methods_section(run).blocks[:-1]), *cautions(run)])


def check(run, told, untold=()):
    text = said(run)
    assert [phrase for phrase in told if phrase not in text] == [], text
    assert [phrase for phrase in untold if phrase in text] == [], text


def left_to_the_authors(run):
    anchors = ("methods", "cohort", "flow", "performance", "subgroups", "confusion", "traffic")
    claim = checklists_section(run, [Section(name, name, []) for name in anchors]).blocks[-1]
    return {row.label for row in claim.rows if row.entries[-1].text == "All of it"}


def test_a_threshold_that_stood_in_is_not_called_chosen(finished):
    run = finished(patients=5, evaluation={"operating_point": "sensitivity"})
    check(run, ["but none could be chosen", "so 0.5 stands in"], ["were chosen"])


def test_thresholds_are_told_apart_where_only_some_were_chosen(tmp_path):
    study = make_study(arms=ARMS, external=[], evaluation={"operating_point": "sensitivity"})
    sites = make_sites(study)
    evaluation = run_exchanges(study, sites)
    evaluation.overall.clear()
    points = evaluation.operating_points
    points["joint/global"]["global"] = [OperatingPoint(threshold=0.25)]
    points["alone/local:north"]["north"] = [OperatingPoint(threshold=0.0, problem="unreachable")]
    points["alone/local:south"]["south"] = [OperatingPoint(problem="unreachable")]
    told = [
        "Where possible, each model had one threshold, chosen for a sensitivity of 0.9",
        "The threshold of alone (north) gives every image the same answer",
        "rule for alone (south), so 0.5 stands in",
    ]
    check(open_run(write_run(tmp_path, study, sites, evaluation=evaluation)), told)


def test_without_a_validation_loss_no_round_is_called_the_best(finished):
    def edit(record):
        for each in (each for stage in record.stages.values() for each in stage.rounds):
            each.validation = {}
        record.sites["south"].folds[0].validation = 0
        next(iter(record.stages.values())).kept["north"] = 3

    told = [
        "to choose a round for alone at south; joint, so the last was kept",
        "In arm alone, training kept the round of the lowest validation loss",
        "chosen by validation loss came from round 3.",
        "That left no validation patient at south.",
    ]
    check(finished(edit), told, ["The round of the lowest", "Training kept the round"])


def test_personalized_models_are_given_their_own_epochs(finished):
    def edit(record):
        joint, personal = record.stages.values()
        joint.kept, personal.kept = {"global": 7}, {"north": 1, "south": 2}

    told = [
        "In training, the models chosen by validation loss came from round 7.",
        "In personalization, the models chosen by validation loss came from epochs 1 to 2.",
    ]
    check(finished(edit, arms={"joint": FEDERATED | {"personalize": {"epochs": 2}}}), told)


def test_a_cohort_has_no_row_that_merges_all_of_a_sites_values(tmp_path):
    study = make_study(arms={"joint": FEDERATED}, external=[])
    sites = make_sites(study, patients=100)
    evaluation = run_exchanges(study, sites)
    # Release 0e692c5 sent such a cell where nearly everyone was under 40.
    sent = evaluation.sites["north"].cohort
    age = next(cell for cell in sent.cells if cell.column == "age")
    sent.cells[:] = [age.model_copy(update={"values": ["under 40"], "unnamed": True, "size": sent.size})]
    cohort = cohort_section(open_run(write_run(tmp_path, study, sites, evaluation=evaluation))).blocks[0]
    (north,) = [
        (row.label, row.entries[0]) for row in cohort.rows if row.group == "Age" and row.entries[0].text
    ]
    assert north[0] == "not broken down" and "too small a group" in north[1].note


def test_one_sites_early_stop_is_counted(finished):
    def edit(record):
        for each in next(iter(record.stages.values())).rounds[4:]:
            del each.training["south"], each.validation["south"]

    check(finished(edit, arms={"alone": LOCAL}), ["Early stopping ended 1 of 2 runs"])


@pytest.mark.parametrize(
    ("settings", "given", "told"),
    [
        ({}, "model", "Training started from a model file, its head included."),
        ({}, "encoder", "Training started from the encoder of a model file, with a new head."),
        ({}, None, "a model file, whose head was kept if its classes were this study's."),
        (HEAD, None, "Training started from the encoder of a model file, with a new head."),
        (HEAD, "model", "Training started from a model file, its head included."),
    ],
)
def test_a_given_model_is_the_start_as_far_as_it_was_taken(finished, settings, given, told):
    def edit(record):
        record.init = "a model file"
        for stage in record.stages.values():
            stage.from_init = given

    random = {"model": settings.get("model", {}) | {"pretrained": False}}
    arms = {"alone": LOCAL | settings | random, "joint": FEDERATED | settings}
    run = finished(edit, released=not given, arms=arms)
    check(run, [told], ["differ in pretrained", "published", "random weights"])


def test_a_site_that_trained_the_given_model_is_no_external_test(finished):
    def edit(record):
        record.init, record.init_trained_at = "a model file", ["west", "elsewhere"]
        record.lineages = None  # As in a run whose release set nobody aside.

    run = finished(edit, external=["west"])
    check(run, ["had been trained at west. This study's test patients there may have trained it"])
    assert "33" in left_to_the_authors(run)


def test_every_head_that_ran_out_of_rounds_gets_a_caution(finished):
    def edit(record):
        next(iter(record.stages.values())).unconverged = ["south"]

    run = finished(edit, released=True, arms={"alone": LOCAL | HEAD, "joint": FEDERATED | HEAD})
    check(run, ["may not have converged, for alone at south; joint."])


@pytest.mark.parametrize(
    ("task", "told", "untold"),
    [
        ({"labels": "any_retinopathy"}, "detecting any diabetic retinopathy (grade 1", "referable"),
        ({"labels": "grade_3_and_up"}, "retinopathy of grade 3 and above", "referable"),
        ({"labels": ["no", "yes"], "column": "glaucoma"}, "(label column “glaucoma”)", "retinopathy"),
        (
            {"labels": ["a", "b", "c"]},
            "telling apart “a”, “b” and “c” in fundus photographs (the AUC is the mean",
            "threshold fixed",
        ),
    ],
)
def test_the_task_is_the_one_that_ran(finished, task, told, untold):
    check(finished(task={"images": "fundus"} | task), [told], [untold])


@pytest.mark.parametrize("released", [True, False])
def test_labels_without_a_scale_are_not_called_grades(finished, released):
    def edit(record):
        record.sites["south"].grading_scale = None

    run = finished(edit, released=released)
    if released:
        check(run, ["at south were read as grades", "no recorded scale at south"], ["detecting referable"])
    else:
        check(run, ["own calls of referable or not at south"], ["grade 2 and above", "were read as"])


def test_without_patient_ids_no_split_by_patient_is_claimed(finished):
    def edit(record):
        for site in record.sites.values():
            site.has_patient_ids = False

    run = finished(edit)
    check(run, ["each distinct photograph counted as a patient"], ["images of a patient stayed"])
    assert "20" in left_to_the_authors(run)


def test_methods_that_gave_no_figure_are_not_claimed(finished):
    run = finished(patients=4)
    check(run, [], ["Calibration was", "Models were compared", "measured by Q", "over all sites came"])
    assert {"32", "37", "38", "39"} <= left_to_the_authors(run)


def test_a_site_that_is_not_in_the_auc_over_all_sites_is_named_beside_it(finished):
    run = finished(patients={"a": 600, "b": 9, "c": 600}, sites=["a", "b", "c"], arms={"joint": FEDERATED})
    (row,) = read_results(run.folder).query("site == 'all sites'")["note"]
    for text in (row, headline(run.folder), "\n".join(auc_tables(run)[0].marks)):
        assert "without b," in text


def test_an_absent_site_makes_no_jump_in_the_curves(finished):
    def edit(record):
        (stage,) = record.stages.values()
        for each in stage.rounds:
            each.training["north"].loss, each.training["south"].loss = 0.2, 1.0
        for each in (stage.rounds[0], stage.rounds[3]):
            each.absent = ["south"]
            del each.training["south"]

    run = finished(edit, arms={"joint": FEDERATED})
    curve = mean_curve([run.stages[0][1].rounds], MEASURES["Training loss"])
    assert list(curve.values()) == pytest.approx([0.6] * 8)
    with drawing():
        assert "absent or had stopped counts with its last figure" in rounds_section(run).blocks[2].legend


def test_the_ethics_table_leaves_out_a_pooled_arm(finished):
    def edit(record):
        record.traffic["north"].append(Traffic(kind="weights", messages=8, bytes=10**9, pooled=True))

    section = traffic_section(finished(edit, arms={"all": {"strategy": "pooled"}, "joint": FEDERATED}))
    assert all(row.entries[0] == row.entries[1] for row in section.blocks[1].rows)
    assert "That training is not counted in the table." in section.blocks[-1].text


def test_a_released_runs_traffic_says_where_it_holds_a_pooled_arm(finished):
    section = traffic_section(finished(arms={"all": {"strategy": "pooled"}}))
    (total,) = [row for row in section.blocks[1].rows if row.strong]
    assert ["pooled arm" in entry.note for entry in total.entries] == [True, False]
    assert "not counted" not in section.blocks[-1].text


def test_the_console_marks_an_auc_that_the_noise_leaves_unknown(tmp_path):
    study = make_study(arms={"joint": {"strategy": "private_probe"}}, external=[], privacy={"epsilon": 3})
    sites = make_sites(study, patients={"north": 1500, "south": 150})
    evaluation = run_private(study, sites)
    unknown = Estimate(value=0.264, low=0.0, high=1.0)
    evaluation.sites["south"].models["joint/global"].pooled.metrics["auc"] = unknown
    text = headline(write_run(tmp_path, study, sites, evaluation=evaluation))
    assert "0.264 (0.00 to 1.00)?" in text and text.count(")?") == 1 and "? The noise leaves" in text


def test_the_methods_say_how_cross_validated_figures_and_the_threshold_were_made(finished):
    run = finished(patients=40, evaluation={"folds": 5, "operating_point": "sensitivity"})
    told = ["only within a fold", "by patient", "out-of-fold patients", "the mean of the sites' AUCs"]
    check(run, told, ["pooled", "applied unchanged", "error bound"])
    assert "too small to rank scores across sites" in headline(run.folder)


def test_under_differential_privacy_only_what_was_released_is_described(tmp_path):
    arms = {"joint": {"strategy": "private_probe"}}
    study = make_study(arms=arms, privacy={"epsilon": 3}, evaluation={"operating_point": "sensitivity"})
    sites = make_sites(study, patients=1500)
    page = build_report(write_run(tmp_path, study, sites, evaluation=run_private(study, sites))).read_text(
        "utf-8"
    )
    assert "noised counts of its test scores" in page and "which does not assure it" in page
    assert "no site sent its baselines" in page
    assert [
        word for word in ("cell size", "DeLong", "Cochran", "were too few", "added no noise") if word in page
    ] == []
    together = read_results(tmp_path).query("site == 'all sites'").set_index("metric")
    assert list(together.index) == ["auc", "sensitivity", "specificity"] and together["n"].isna().all()
    assert together["value"].between(together["ci_low"], together["ci_high"]).all()
