"""What release 0e692c5 wrote, and 4ffec62 did not, opens whole. The archive never changes."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ocufed
from in_process import Federation
from ocufed.cli.main import main
from ocufed.evaluation.models import Model
from ocufed.federation.kit.folder import Kit
from ocufed.federation.kit.safeguards import safeguard_problems
from ocufed.models.model_file import load_model
from ocufed.release.ledger import Ledger
from ocufed.release.ledger_setup import set_up_ledger
from ocufed.report.run import open_run
from ocufed.report.sections.methods import methods_section
from ocufed.stored.runs import read_run
from ocufed.study.policy import Policy, SiteSettings, read_site_settings
from released.test_4ffec62 import check_flags, command, figures
from site_data_prep.site import read_site

pytestmark = pytest.mark.xdist_group("released")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0e692c5.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sites():
    return {name: Path("sites", name).resolve() for name in ("north", "south", "coast")}


def stored_kits(name, sites, **policy):
    federation = Federation(Path(name).resolve(), sites, policy=policy)
    federation.job_id = federation.run_id = json.loads(Path(name, "job.json").read_text())["id"]
    return federation


def first_round(federation):
    return next(config.round for _, task, config, _ in federation.answers if task in ("train", "gradient"))


def epsilon_spent(kits):
    """After the takeover that `ocufed site setup` makes."""
    output, ledger = Path(kits, "north/results"), Path(kits, "ledgers/north")
    settings = SiteSettings(folder=Path("sites/north"), output=output, ledger=ledger)
    set_up_ledger(settings)
    return [charge.epsilon for charge in Ledger(settings).charges()]


@pytest.mark.parametrize("name", ["masked", "private"])
def test_a_study_file_means_what_it_meant(name):
    stored = read_run(Path("runs", name)).study
    # The changelog's step for a FedAdam arm, whose default rate has changed.
    upgrade = ["arms.network.server_lr=0.01"] if name == "masked" else []
    assert ocufed.load_study(f"studies/{name}.yaml", upgrade).model_dump() == stored.model_dump()


@pytest.mark.parametrize("name", ["masked", "private", "validation"])
def test_a_report_is_rebuilt_with_the_same_figures(name):
    run = Path("runs", name)
    before = figures(run / "metrics.csv")
    command(["report", str(run)])
    assert before["value"].notna().any() and (run / "report.html").is_file()
    pd.testing.assert_frame_equal(figures(run / "metrics.csv").loc[before.index], before, atol=1e-9)


def test_a_cross_validated_run_keeps_its_final_threshold_and_says_how_its_figures_were_made():
    run, (_, info) = open_run("runs/masked"), load_model(Path("runs/masked/models/head/final.safetensors"))
    shipped = run.shipped(Model("head", "global"), "north")
    assert shipped.point.threshold == info.finding.threshold and not shipped.by_patient
    assert {each.how for each in [*shipped.sites, *info.finding.estimates]} == {"older"}
    assert "An earlier version of Ocufed made them" in " ".join(b.text for b in methods_section(run).blocks)


@pytest.mark.parametrize("name", ["final", "personalized", "adapted", "private"])
def test_a_model_predicts_the_same_scores(name):
    before = pd.read_csv(f"predictions/{name}.csv")
    model = json.loads(Path("predictions/models.json").read_text())[name]
    after = ocufed.predict(model, "photographs/coast")
    assert list(after["image"]) == list(before["image"]) and set(before) <= set(after)
    assert before["score"].nunique() > 10
    # Processors differ in the last digits.
    np.testing.assert_allclose(after["score"].astype(float), before["score"], atol=1e-4)


def test_an_adapted_model_is_adapted_again_and_keeps_its_hospitals():
    command(["adapt", "adapted.safetensors", "sites/clinic", "--out", "again.safetensors"])
    assert load_model(Path("again.safetensors"))[1].trained_at == ("north", "south", "coast", "clinic")


def test_a_withdrawn_patient_stays_out_and_corrections_stay_in():
    site = Path("sites/clinic")
    before = read_site(site)[1]
    pixels = {image: (site / image).read_bytes() for image in before["image"]}
    Path("photographs/clinic/p03a.jpg").rename("photographs/clinic/renamed.jpg")
    with Path("photographs/clinic.csv").open("a") as sheet:
        sheet.write("renamed.jpg,other,3,m\n")
    command(["prepare", "fundus", "photographs/clinic", "--labels=photographs/clinic.csv", f"--out={site}"])

    after = read_site(site)[1]
    assert {"p00a.jpg", "p03b.jpg", "renamed.jpg"}.isdisjoint(after["source"]) and len(after) == 19
    columns = ["image", "source", "patient", "label", "crop_x", "crop_y", "crop_w", "crop_h", "crop_angle"]
    assert after[columns].equals(before[columns])
    assert pixels == {image: (site / image).read_bytes() for image in pixels}


def test_an_old_acceptance_holds_and_an_old_withdrawal_spares_a_new_patient_under_its_file_name():
    shutil.copy("photographs/coast/p10a.jpg", "photographs/clinic/p03a.jpg")
    sheet = Path("photographs/clinic.csv")
    sheet.write_text(sheet.read_text().replace("p03a.jpg,p3,", "p03a.jpg,new,"))
    command(["prepare", "fundus", "photographs/clinic", f"--labels={sheet}", "--out=sites/clinic"])
    after = read_site(Path("sites/clinic"))[1].set_index("source")
    assert after.loc["p03a.jpg", "patient"] == "new" and "p03b.jpg" not in after.index
    assert after.loc["p02a.jpg", "review"] == ""


def test_a_second_withdrawal_follows_the_first_and_reaches_an_old_run():
    (scores,) = Path("runs/validation/sites/clinic/scores").rglob("*.csv")
    assert "p04a.jpg" in scores.read_text()
    command(["withdraw", "sites/clinic", "p4", "--results", "runs/validation", "--yes"])
    assert "p04a.jpg" not in scores.read_text() and "p05a.jpg" in scores.read_text()
    assert sorted(path.name for path in Path("sites/clinic").glob("withdrawal-*")) == [
        "withdrawal-1.txt",
        "withdrawal-2.txt",
    ]


def test_a_ledger_keeps_what_was_spent(sites):
    assert epsilon_spent("private-kits") == [3]
    record = stored_kits("private-kits", sites, total_epsilon=5).run("studies/private.yaml")
    assert not record.finished and "budget" in record.failure
    assert epsilon_spent("private-kits") == [3]


def test_a_ledger_is_taken_over_whole():
    def tables(path):
        with closing(sqlite3.connect(path)) as ledger:
            queries = "SELECT * FROM runs", "SELECT run, question, answer FROM answers"
            return [sorted(ledger.execute(query)) for query in queries]

    earlier = Path("private-kits/north/results/privacy-ledger.sqlite")
    before = tables(earlier)
    assert all(before) and epsilon_spent("private-kits") == [3]
    assert tables("private-kits/ledgers/north/privacy-ledger.sqlite") == before and not earlier.exists()


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_ledger_that_was_lost_before_the_upgrade_is_not_made_anew(lose):
    lose(Path("private-kits/north/results/privacy-ledger.sqlite"))
    with pytest.raises(ocufed.OcufedError, match="Restore it"):
        epsilon_spent("private-kits")


def test_an_unfinished_private_run_resumes_and_pays_once(sites):
    resumed = stored_kits("unfinished-private", sites, total_epsilon=5)
    record = resumed.run("studies/private.yaml", resume=True)
    assert record.finished and [stage.uncalibrated for stage in record.stages.values()] == [True]
    assert first_round(resumed) == 7
    assert epsilon_spent("unfinished-private") == [3]


@pytest.mark.parametrize(
    ("kits", "changes", "next_round"),
    [("unfinished-masked", [], 2), ("unfinished-head", ["arms.network=null"], 5)],
)
def test_an_unfinished_masked_run_resumes(kits, changes, next_round, sites):
    resumed = stored_kits(kits, sites)
    record = resumed.run("studies/masked.yaml", *changes, resume=True)
    assert record.finished
    assert {tuple(each.training) for each in next(iter(record.stages.values())).rounds} == {("all sites",)}
    assert first_round(resumed) == next_round
    # FedAdam's default was a fixed rate.
    assert {
        stage.method.server_lr for stage in record.plan.stages.values() if stage.method.name == "fedadam"
    } <= {0.01}
    before = pd.read_csv("predictions/final.csv")
    after = ocufed.predict(resumed.download / "models/head/final.safetensors", "photographs/coast")
    np.testing.assert_allclose(after["score"], before["score"], atol=1e-2)


def test_a_kit_needs_no_change():
    assert safeguard_problems(Kit(Path("kit/north"), "client")) == []


def test_a_sites_settings_open():
    settings = read_site_settings(Path("kit/north/local/ocufed-north.yaml"))
    assert settings.folder.name == "north" and settings.policy == Policy(studies="any")


def test_every_command_keeps_its_flags_and_their_choices():
    check_flags(main, json.loads(Path("flags.json").read_text()))
