"""The report of several findings: its first screen, its files, and studies of unusual shapes."""

import html
import re
import shutil
from collections import Counter
from xml.etree import ElementTree

import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import gathered, make_sites, make_study
from ocufed.errors import OcufedError
from ocufed.report import figure
from ocufed.report.build import build_report, compose
from ocufed.report.choice import choose
from ocufed.report.findings.cards import model_cards
from ocufed.report.results import headline, read_results
from ocufed.report.run import open_run
from report.synthetic_findings import FINDINGS, study_of, write_findings_run
from report.synthetic_run import write_run

LABELLED = {"north": ["retinopathy", "oedema"], "south": ["retinopathy", "glaucoma"], "west": ["oedema"]}
FEDERATED = {"fedavg": {"strategy": "fedavg"}}


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def part_of(page, anchor, tag="section"):
    return words(page.partition(f'id="{anchor}">')[2].partition(f"</{tag}>")[0])


def cells(table):
    return {row.label: dict(zip(table.columns, row.entries, strict=True)) for row in table.rows}


@pytest.fixture(scope="module")
def screening(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    sites = write_findings_run(folder, study_of(), LABELLED, patients=400)
    return folder, sites, build_report(folder).read_text()


@pytest.fixture
def composed(tmp_path, monkeypatch):
    """A run with its page. Drawing takes most of a report's time, so the figures are left blank."""
    monkeypatch.setattr(figure.Strip, "drawn", figure._Drawn([], 100))

    def compose_run(study, labelled, **options):
        write_findings_run(tmp_path, study, labelled, **options)
        run = open_run(tmp_path)
        page, _ = compose(run)
        assert not set(re.findall(r'href="#([^"]+)"', page)) - set(re.findall(r' id="([^"]+)"', page))
        assert headline(tmp_path)
        return run, page

    return compose_run


def test_metrics_csv_has_each_finding_at_the_sites_that_label_it(screening):
    folder, sites, _ = screening
    table = pd.read_csv(folder / "metrics.csv", dtype={"fold": str})
    assert not table.duplicated(["finding", "arm", "model", "site", "fold", "metric"]).any()
    aucs = table.query("metric == 'auc' and fold == 'all' and model == 'global' and site != 'all sites'")
    assert set(zip(aucs["site"], aucs["finding"], strict=True)) == {
        (site, name) for site, names in LABELLED.items() for name in names
    }
    for row in aucs.itertuples():
        rows, score = gathered(sites[row.site], "fedavg", "global"), 2 * list(FINDINGS).index(row.finding) + 1
        assert row.value == pytest.approx(roc_auc_score(rows[f"target:{row.finding}"], rows[f"p_{score}"]))


def test_only_a_site_with_every_referring_finding_has_a_combined_sensitivity(screening):
    folder, sites, page = screening
    found = open_run(folder).evaluation.findings
    retinopathy, oedema = (
        found[name].threshold("fedavg", "global", 0, "north") for name in LABELLED["north"]
    )

    def by_patient(site):
        rows = gathered(sites[site], "fedavg", "global")
        rows = rows.assign(own=rows["p_1"] >= retinopathy, other=rows["p_3"] >= oedema)
        columns = ["own", "other", "target:retinopathy", "target:oedema"]
        patients = rows.groupby("patient")[columns].max()
        ill = (patients["target:retinopathy"] == 1) | (patients["target:oedema"] == 1)
        return ill, patients["own"], patients["own"] | patients["other"]

    combined = read_results(folder).query("finding == 'combined' and model == 'global'")
    values = {
        site: dict(zip(rows["metric"], rows["value"], strict=True)) for site, rows in combined.groupby("site")
    }
    ill, _, referred = by_patient("north")
    sensitivity, specificity = referred[ill].mean(), 1 - referred[~ill].mean()
    assert values["north"] == pytest.approx(
        {"patient_sensitivity": sensitivity, "patient_specificity": specificity}
    )
    assert f"At north, the decision to refer had a sensitivity of {sensitivity:.0%}" in words(page)
    ill, own, referred = by_patient("south")
    assert values["south"] == pytest.approx(
        {
            "patient_labelled_only_cases_found": own[ill].mean(),
            "patient_labelled_only_others_cleared": 1 - own[~ill].mean(),
            "patient_whole_model_labelled_cases_found": referred[ill].mean(),
            "patient_whole_model_others_cleared_at_least": 1 - referred[~ill].mean(),
        }
    )
    assert "south" not in part_of(page, "table-combined", "table")
    assert "False alarms add up" in words(page)


def test_the_first_screen_has_one_file_the_findings_by_sites_and_the_gains(screening):
    folder, _, page = screening
    (card,) = model_cards(open_run(folder))
    assert (card.heading, card.file.path) == ("Use “fedavg”", "models/fedavg/fold-0.safetensors")
    table = card.findings[0]
    assert [(row.label, row.group) for row in table.rows] == [
        ("retinopathy", "Findings that refer"),
        ("oedema", "Findings that refer"),
        ("glaucoma", "Reported only"),
    ]
    assert cells(table)["glaucoma"]["AUC at north"].text == "not labelled"
    auc = read_results(folder).query("finding == 'glaucoma' and model == 'global' and metric == 'auc'")
    assert cells(table)["glaucoma"]["AUC at south"].text == f"{auc['value'].iloc[0]:.3f}"
    assert card.warnings[-3:-1] == [
        "It learned oedema at north only. Masks hide nothing of a head that one site trains.",
        "It learned glaucoma at south only. Masks hide nothing of a head that one site trains. It is "
        "untested on other hospitals' cameras.",
    ]
    south = part_of(page, "site-south", "article")
    auc = read_results(folder).query("finding == 'retinopathy' and site == 'south' and metric == 'auc'")
    joined, alone = auc.query("fold == 'all'").set_index("model")["value"][["global", "local:south"]]
    assert f"{joined:.3f} {alone:.3f} {joined - alone:+.3f}" in south
    assert "Gained oedema, which it never labelled" in south
    assert "not tested on its own patients, only elsewhere: at west and north" in south


def test_what_is_shared_stands_once_and_every_name_is_unique(screening):
    folder, _, page = screening
    assert [name for name, count in Counter(re.findall(r' id="([^"]+)"', page)).items() if count > 1] == []
    for title in ("Abstract", "Flow of images", "Curves by round", "Methods", "What left each site"):
        assert len(re.findall(f"<h[23]>{title}", page)) == 1
    named = set(re.findall(r"(?:tables|figures)/[\w.-]+\.(?:csv|svg)", page))
    assert {"tables/oedema.auc.csv", "figures/glaucoma.roc.svg", "tables/combined.csv"} <= named
    assert all((folder / name).is_file() for name in named)
    sheets = openpyxl.load_workbook(folder / "tables.xlsx", read_only=True).sheetnames
    assert len(sheets) == 1 + len(list((folder / "tables").glob("*.csv")))
    assert ElementTree.parse(folder / "figures/glaucoma.roc.svg").getroot()[0].text == "glaucoma: ROC curves"
    assert "MARKER" not in page


def test_the_methods_tell_what_happened_to_missing_labels(composed):
    arms = {"fedavg": {"strategy": "fedavg", "personalize": {"epochs": 1}}}
    findings = FINDINGS | {"oedema": FINDINGS["oedema"] | {"target": 0.8}}
    study = study_of(
        findings, arms=arms, final=True, evaluation={"operating_point": "sensitivity", "folds": 2}
    )
    _, page = composed(study, LABELLED)
    methods = part_of(page, "methods")
    for told in (
        "over the known labels only",
        "averaged only over the sites that label it",
        "iterative stratification",
        "kept the global head and threshold of each finding that its site lacks",
        "For oedema, each model had one threshold, chosen for a sensitivity of 0.8",
        "For glaucoma, only south had labels, so the masks hid nothing",
    ):
        assert told in methods
    assert "exact head" not in methods
    # The sites' own counts are of images with any label, so no finding's part may quote them.
    assert "Training images" in part_of(page, "final")
    assert "Threshold" in part_of(page, "oedema.final")
    assert "Training images" not in part_of(page, "oedema.final")
    assert "a label of any finding" in part_of(page, "flow")


def test_sites_that_label_everything_are_also_taken_together(composed):
    findings = {name: FINDINGS[name] for name in ("retinopathy", "oedema")}
    arms = FEDERATED | {"other": {"strategy": "fedavg", "train": {"rounds": 2}}}
    study = study_of(findings, arms=arms, external=[])
    run, _ = composed(study, {site: list(findings) for site in study.sites})
    assert {choose(part).arm for part in run.parts} == {choose(run).arm}
    told = [run.evaluation.referrals[site] for site in study.sites]
    found = sum(each.ill * each.models["fedavg/global"].whole.sensitivity.value for each in told)
    rows = read_results(run.folder).query("finding == 'combined' and arm == 'fedavg' and site == 'all sites'")
    assert rows.set_index("metric")["value"]["patient_sensitivity"] == pytest.approx(
        found / sum(each.ill for each in told)
    )


def test_a_finding_without_cases_or_with_a_few_has_no_figure_and_is_no_gain(composed):
    study = study_of(external=[], evaluation={})
    shares = {"north": {"retinopathy": 0}, "south": {"glaucoma": 0.02}}
    run, page = composed(study, {site: LABELLED[site] for site in study.sites}, shares=shares)
    (card,) = model_cards(run)
    found = cells(card.findings[0])
    assert found["retinopathy"]["AUC at north"].text == "undefined"
    assert found["glaucoma"]["AUC at south"].text == "withheld"
    assert "too few patients" in found["glaucoma"]["AUC at south"].note
    assert card.heading == "Use “fedavg”, but not yet for glaucoma"
    assert "No gain shown for glaucoma" in part_of(page, "site-north", "article")


def test_a_face_study_has_a_finding_of_three_classes_that_cannot_refer(composed):
    findings = {
        "ted": {"labels": ["control", "ted"]},
        "severity": {"column": "severity", "labels": ["mild", "moderate", "severe"]},
    }
    study = study_of(findings, "face", external=[], evaluation={"leave_site_out": True})
    run, page = composed(study, {"north": ["ted", "severity"], "south": ["ted"]})
    (card,) = model_cards(run)
    severity = cells(card.findings[0])["severity"]
    assert card.findings[0].rows[1].group == "Reported only"
    assert "mean over the finding's classes" in severity["AUC at north"].note
    assert "most probable" in severity["Threshold"].note
    assert "add up" not in words(page)
    assert "Without south, tested at south" in part_of(page, "ted.unseen")
    assert 'id="severity.unseen"' not in page


def test_a_given_model_may_have_a_finding_that_no_site_labels(composed):
    aim = {"operating_point": "sensitivity", "target": 0.6}
    further = {"oedema": {"threshold": 0.999999} | aim, "glaucoma": {"threshold": 0.25}}
    source = {"sha256": "0" * 64, "threshold": 0.3, "further": further} | aim
    study = study_of(arms={"old": {"strategy": "given", "source": source}}, sites=[], evaluation={})
    run, page = composed(study, {"west": ["retinopathy", "oedema"]})
    (card,) = model_cards(run)
    assert card.heading == "“old” meets its target for 1 of 3 findings, and clearly fails for 1"
    glaucoma = cells(card.findings[0])["glaucoma"]
    assert [entry.text for entry in glaucoma.values()] == ["not labelled", "0.25"]
    assert "No site labels glaucoma" in card.warnings[0]
    assert "gain" not in words(page).partition("Each finding in full")[0]
    assert set(read_results(run.folder)["finding"]) == {"retinopathy", "oedema", "combined"}


def test_each_site_alone_has_a_model_without_the_findings_that_it_lacks(composed):
    study = study_of(arms={"local": {"strategy": "local"}}, external=[])
    run, page = composed(study, {site: LABELLED[site] for site in study.sites})
    north, south = model_cards(run)
    assert cells(north.findings[0])["glaucoma"]["AUC at north"].text == "not learned"
    assert south.sentences[0] == "It knows nothing of oedema, which south does not label."
    assert "Gained" not in words(page)


def test_a_decision_over_sites_with_and_without_ids_says_what_it_counts(composed):
    labelled = dict.fromkeys(LABELLED, LABELLED["north"] + ["glaucoma"])
    _, page = composed(study_of(arms=FEDERATED), labelled, without_ids=["south"])
    (sentence,) = set(re.findall(r"Over north and south, the decision to refer [^.]*\.", words(page)))
    assert sentence.endswith("counting patients, but photographs at south.")
    assert "120 patients" in part_of(page, "table-combined", "table")
    assert "each photograph at south counts as a patient" in words(page).lower()


def test_a_private_study_has_no_cohorts_and_gives_no_number_of_patients(composed):
    study = study_of(arms={"head": {"strategy": "linear_probe"}}, privacy={"epsilon": 3})
    run, page = composed(study, LABELLED, patients=2000, shares={"west": {"oedema": 0}})
    assert "too few patients to show through the noise" in part_of(page, "table-combined-in-part", "p")
    combined = read_results(run.folder).query("finding == 'combined' and site == 'north'")
    assert list(combined["metric"]) == ["patient_sensitivity", "patient_specificity"]
    assert combined["patients"].isna().all()
    assert "allows for the privacy noise" in part_of(page, "table-findings", "p")
    assert 'cohort"' not in page


def test_a_single_entry_of_findings_gets_the_report_of_one_finding(composed):
    study = study_of({"dry_amd": {"column": "amd", "positive": ["yes"]}}, external=[])
    run, page = composed(study, {site: ["dry_amd"] for site in study.sites})
    assert "Telling “dry amd” from “no dry amd” in fundus photographs (label column “amd”)" in words(page)
    assert 'id="table-auc"' in page
    assert set(read_results(run.folder)["finding"]) == {"dry_amd"}


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ({}, "retinopathy"),
        ({"labels": ["no", "yes"], "column": "glaucoma"}, "glaucoma"),
        ({"labels": ["control", "ted"]}, "diagnosis"),
    ],
)
def test_a_task_in_the_short_form_names_its_finding(tmp_path, task, name):
    study = make_study(task={"images": "fundus"} | task, arms=FEDERATED, sites=["north"], external=[])
    assert set(read_results(write_run(tmp_path, study, make_sites(study, patients=40)))["finding"]) == {name}


def test_figures_of_other_findings_are_refused(screening, tmp_path):
    write_run(tmp_path, make_study(arms=FEDERATED, sites=["north"], external=[]))
    shutil.copy(screening[0] / "summaries/run.json", tmp_path / "summaries")
    with pytest.raises(OcufedError, match="belong to different runs"):
        open_run(tmp_path)
