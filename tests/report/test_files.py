"""What `ocufed report` writes, and when it writes nothing."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import metrics as sk

from evaluation.synthetic_scores import auc_within_folds, gathered, make_sites, make_study
from ocufed.cli.report import report
from ocufed.errors import OcufedError
from ocufed.report.build import build_report
from ocufed.report.results import read_results
from report.conftest import HOSTILE
from report.synthetic_run import write_run


def copy_of_summaries(built, folder):
    shutil.copytree(built[0] / "summaries", folder / "summaries")
    return folder


def test_metrics_csv_holds_the_figures_of_the_gathered_scores(built):
    run, sites = built
    table = pd.read_csv(run / "metrics.csv", dtype={"fold": str})
    keys = ["arm", "model", "site", "fold", "metric"]
    assert list(table.columns[:9]) == [*keys, "value", "ci_low", "ci_high", "n"]
    assert not table.duplicated(keys).any()
    assert set(table["model"]) == {"global", "personalized", "local:north", "local:south"}
    table = table.set_index(keys).sort_index()

    rows = gathered(sites["west"], "local", "local:north")
    truth, called = rows["target"], rows["p_1"] >= 0.5
    expected = {
        "auc": sk.roc_auc_score(truth, rows["p_1"]),
        "accuracy": sk.accuracy_score(truth, called),
        "sensitivity": sk.recall_score(truth, called),
        "specificity": sk.recall_score(truth, called, pos_label=0),
        "precision": sk.precision_score(truth, called),
        "f1": sk.f1_score(truth, called),
    }
    for metric, value in expected.items():
        for fold in ("0", "all"):
            row = table.loc["local", "local:north", "west", fold, metric]
            assert (row["value"], row["n"]) == pytest.approx((value, 800))

    rows = pd.concat(gathered(sites[site], "fedavg", "global") for site in ("north", "south"))
    row = table.loc["fedavg", "global", "all sites", "all", "auc"]
    assert abs(row["value"] - sk.roc_auc_score(rows["target"], rows["p_1"])) <= min(0.005, row["error_bound"])


def test_folds_give_a_mean_and_sd_beside_the_figure_over_all_folds(tmp_path):
    study = make_study(external=[], evaluation={"folds": 4})
    sites = make_sites(study)
    rows = gathered(sites["north"], "fedavg", "global")
    aucs = pd.Series([sk.roc_auc_score(fold["target"], fold["p_1"]) for _, fold in rows.groupby("fold")])

    table = read_results(write_run(tmp_path, study, sites))
    row = table.query("model == 'global' and site == 'north' and metric == 'auc' and fold == 'all'").iloc[0]
    expected = [auc_within_folds(rows), aucs.mean(), aucs.std()]
    assert [row["value"], row["fold_mean"], row["fold_sd"]] == pytest.approx(expected)


def test_every_table_and_figure_of_the_page_has_its_files_with_the_data_note(built):
    run, _ = built
    page = (run / "report.html").read_text("utf-8")
    tables, figures = (set(re.findall(rf'id="{kind}-([\w-]+)"', page)) for kind in ("table", "figure"))
    assert tables >= {"cohort", "flow", "auc", "performance", "joining", "subgroups", "traffic", "claim"}
    assert figures >= {"flow", "forest", "roc", "calibration", "decision-curve", "confusion", "rounds"}
    for name in tables:
        assert (
            pd.read_csv(run / "tables" / f"{name}.csv")["data_note"].str.endswith("Synthetic scores.").all()
        )
        assert "Synthetic scores." in (run / "tables" / f"{name}.tex").read_text("utf-8")
    for name in figures:
        assert "Synthetic" in "".join(ElementTree.parse(run / "figures" / f"{name}.svg").getroot().itertext())


def test_a_tables_csv_has_unrounded_numbers(built):
    run, sites = built
    rows = gathered(sites["south"], "fedavg", "personalized")
    row = pd.read_csv(run / "tables" / "auc.csv").set_index("Model").loc["fedavg, personalized"]
    assert row["south"] == pytest.approx(sk.roc_auc_score(rows["target"], rows["p_1"]), abs=1e-12)
    assert row["south low"] < row["south"] < row["south high"]


def test_the_workbook_has_every_table_as_its_csv_file_has_it(built):
    run, _ = built
    # Calamine shares no code with the library that writes the workbook.
    sheets = pd.read_excel(run / "tables.xlsx", sheet_name=None, engine="calamine")
    contents = sheets.pop("Contents")
    assert set(sheets) == {path.stem for path in (run / "tables").glob("*.csv")} < set(contents.iloc[:, 0])
    for name, sheet in sheets.items():
        table = pd.read_csv(run / "tables" / f"{name}.csv")
        assert list(sheet.columns) == list(table.columns)
        numbers = table.select_dtypes("number").columns
        pd.testing.assert_frame_equal(sheet[numbers].astype(float), table[numbers].astype(float), rtol=1e-12)
        assert (sheet["data_note"] == f"{HOSTILE} Synthetic scores.").all()
    assert list(sheets["cohort"]["Group"]).count(HOSTILE) == 1
    with zipfile.ZipFile(run / "tables.xlsx") as book:
        parts = b"".join(map(book.read, book.namelist()))
    assert b"<f>" not in parts and b"MARKER" not in parts


def test_users_text_stays_text_and_no_patient_is_named(built):
    run, _ = built
    for path in (path for path in run.rglob("*") if path.is_file() and path.suffix != ".xlsx"):
        text = path.read_text("utf-8")
        assert "MARKER" not in text
        assert "<script" not in text or path.suffix in (".csv", ".json")
    cohort = pd.read_csv(run / "tables" / "cohort.csv")
    assert cohort["Group"].str.startswith("'=<script>").sum() == 1


def test_the_same_summaries_give_the_same_files_without_torch(built, tmp_path):
    inside = copy_of_summaries(built, tmp_path / "workspace" / "ocufed")
    code = (
        "import sys; from ocufed.report.build import build_report; build_report(sys.argv[1]); "
        "assert not {'torch', 'nvflare'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    for path in (path for path in built[0].rglob("*") if path.is_file()):
        assert (inside / path.relative_to(built[0])).read_bytes() == path.read_bytes(), path.name


def test_the_command_prints_the_aucs_and_the_pages_path(built, tmp_path):
    result = CliRunner().invoke(report, [str(copy_of_summaries(built, tmp_path))])
    auc = read_results(tmp_path).query("arm == 'pooled' and site == 'west' and metric == 'auc'")["value"]
    assert result.exit_code == 0
    assert re.search(rf"^pooled .*{auc.iloc[0]:.3f}", result.output, re.MULTILINE)
    assert "Synthetic scores." in result.output
    assert result.output.endswith(f"Report: {tmp_path / 'report.html'}\n")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("run", {"failure": "Site south ran out of memory."}, "failed.*Site south ran out of memory"),
        ("run", {"finished": None, "steps_done": 3}, r"unfinished \(3 of 8 steps done\).*simulate --resume"),
        ("run", {"steps_done": 3}, "lacks a site or a step"),
        ("run", {"stages": {}}, "lacks a site or a step"),
        ("run", {"sites": {}}, "lacks a site or a step"),
        ("run", None, "holds no run"),
        ("evaluation", None, "evaluation.json is missing"),
        ("evaluation", {"sites": 3}, "evaluation.json is damaged"),
        ("evaluation", {"sites": {}}, "different runs"),
        ("evaluation", {"operating_points": {}}, "different runs"),
        ("evaluation", {"format_version": 99}, "newer Ocufed"),
    ],
)
def test_a_failed_unfinished_or_damaged_run_gets_no_report(built, tmp_path, file, change, message):
    path = copy_of_summaries(built, tmp_path) / "summaries" / f"{file}.json"
    if change is None:
        path.unlink()
    else:
        summary = json.loads(path.read_bytes())
        is_of_finding = file == "evaluation" and "format_version" not in change
        (summary["findings"][""] if is_of_finding else summary).update(change)
        path.write_text(json.dumps(summary))
    with pytest.raises(OcufedError, match=message):
        build_report(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["summaries"]


def test_a_folder_that_cannot_be_written_gets_a_message(built, tmp_path):
    (copy_of_summaries(built, tmp_path) / "tables").write_text("mine")
    with pytest.raises(OcufedError, match="cannot be written"):
        build_report(tmp_path)
    assert (tmp_path / "tables").read_text() == "mine"
