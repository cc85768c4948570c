"""A site knows where its patients went: a withdrawal clears each place, or names it."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from ocufed.data.site import SiteData
from ocufed.data.usage import record_adaptation
from ocufed.study.policy import SiteSettings
from ocufed.study.schema import Study
from prep.commands import prepare, rows, run
from prep.drawings import photographs
from prep.stand_in_runs import contents, run_on, scored
from small_sites import STUDY

ALL = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]


@pytest.fixture
def home(tmp_path):
    """A hospital's folder, with the site in it."""
    images = photographs(tmp_path / "photographs", ALL)
    lines = [f"{name},{number},P{number}" for number, name in enumerate(ALL)]
    (tmp_path / "l.csv").write_text("\n".join(["image,grade,patient", *lines]))
    prepare(images, "--labels", tmp_path / "l.csv", "--size", 32, out=tmp_path / "home/site")
    return tmp_path / "home"


def withdraw(site, *flags, patient="P0", exit_code=0):
    return run("withdraw", site, patient, "--yes", *flags, exit_code=exit_code)


def move(old, new):
    new.parent.mkdir(parents=True, exist_ok=True)
    return old.rename(new)


def in_kit(site, kit, name="trial-1"):
    settings = SiteSettings(folder=site, output=kit / "results")
    return run_on(site, kit / "results" / name, settings, kit / "results/features")


def test_every_run_is_cleared_without_being_named(home):
    runs = [run_on(home / "site", home / "runs/one/sites/north"), in_kit(home / "site", home / "kit")]
    said = withdraw(home / "site")
    for folder in runs:
        assert scored(folder) == ALL[1:] and "P0" not in (folder / "errors.html").read_text()
        assert str(folder) in said.partition("Studies and models")[2]
    assert len(list(home.rglob("*.safetensors"))) == 6


@pytest.mark.parametrize("new", ["runs/renamed", "runs/archive/one", "old runs/one", "archive/runs/one"])
def test_a_run_that_was_renamed_or_put_away_nearby_is_found(home, new):
    run_on(home / "site", home / "runs/one/sites/north")
    move(home / "runs/one", home / new)
    second = run_on(home / "site", home / "runs/one/sites/north")
    withdraw(home / "site")
    assert scored(home / new / "sites/north") == scored(second) == ALL[1:]


def test_runs_and_kits_that_move_with_the_site_are_found(home, tmp_path):
    in_kit(home / "site", home / "kit")
    new = move(home, tmp_path / "another/disk/home")
    withdraw(new / "site")
    assert scored(new / "kit/results/trial-1") == ALL[1:] and len(list(new.rglob("*.safetensors"))) == 3


def test_a_site_that_moves_alone_still_reaches_its_runs(home, tmp_path):
    folder = run_on(home / "site", home / "run")
    withdraw(move(home / "site", tmp_path / "far/away/site"))
    assert scored(folder) == ALL[1:]


def test_a_run_that_was_moved_far_is_named_until_it_is_given_once(home, tmp_path):
    far = move(run_on(home / "site", home / "run"), tmp_path / "far/away/run")
    assert str(home / "run") in withdraw(home / "site", exit_code=1).partition("NOT DONE")[2]
    assert "NOT DONE" in (home / "site/withdrawal-1.txt").read_text()
    assert len(rows(home / "site/manifest.csv")) == 3 and scored(far) == ALL
    withdraw(home / "site", "--results", tmp_path / "far")
    withdraw(home / "site", patient="P1")
    assert scored(far) == ALL[2:]


def test_a_kit_that_was_moved_far_is_given_once(home, tmp_path):
    in_kit(home / "site", home / "kit")
    kit = move(home / "kit", tmp_path / "far/away/kit")
    (kit / "local").mkdir()
    (kit / "local/ocufed-north.yaml").write_text(f"folder: {home / 'site'}")
    assert withdraw(home / "site", exit_code=1).partition("NOT DONE")[2].count("--forget") == 1
    withdraw(home / "site", "--kit", kit)
    withdraw(home / "site", patient="P1")
    assert scored(kit / "results/trial-1") == ALL[2:] and len(list(kit.rglob("*.safetensors"))) == 2


@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_run_is_named_until_it_is_forgotten_and_its_study_for_ever(home, replaced):
    folder = run_on(home / "site", home / "run/sites/north", name="first")
    shutil.rmtree(home / "run")
    if replaced:
        run_on(home / "site", folder)
    assert f'--forget "{folder}"' in withdraw(home / "site", exit_code=1)
    assert "is not among" in withdraw(home / "site", "--forget", home / "typo", exit_code=1)
    withdraw(home / "site", "--forget", home / "run")
    assert "Study first used" in withdraw(home / "site", patient="P1")
    assert not replaced or scored(folder) == ALL[2:]


def test_a_deleted_run_that_never_had_the_patient_is_no_problem(home, tmp_path):
    shutil.rmtree(run_on(home / "site", home / "run"))
    photographs(tmp_path / "photographs", [*ALL, "e.jpg"])
    with (tmp_path / "l.csv").open("a") as sheet:
        sheet.write("\ne.jpg,0,P9")
    prepare(tmp_path / "photographs", out=home / "site")
    assert "records no study" in withdraw(home / "site", patient="P9")


def test_a_copy_clears_its_own_runs_and_names_the_original(home, tmp_path):
    run_on(home / "site", home / "run")
    before, copy = contents(home), shutil.copytree(home, tmp_path / "copy")
    alone = shutil.copytree(home / "site", tmp_path / "alone")
    for site in (copy / "site", alone):
        assert f"{home / 'site'} is the site of which this one is a copy" in withdraw(site)
    assert scored(copy / "run") == ALL[1:] and contents(home) == before


def test_partitions_and_their_runs_are_cleared_from_the_whole(home, tmp_path):
    run("partition", home / "site", "--sites", 2, "--out", home / "parts")
    part = next(path.parent for path in home.glob("parts/*/manifest.csv") if "P0" in path.read_text())
    run("partition", part, "--sites", 2, "--out", home / "smaller")
    run_on(part, home / "run")
    move(home / "parts", home / "renamed")
    far = move(home / "smaller", tmp_path / "far/away/smaller")
    assert "The partition in" in withdraw(home / "site", exit_code=1)
    withdraw(home / "site", "--results", far)
    left = contents(home) | contents(far)
    assert not [path for path, data in left.items() if b"P0," in data or b",a.jpg" in data]
    assert len(list(home.glob("renamed/*/images/*"))) == 3 and len(scored(home / "run")) == 1


def test_a_partition_names_its_whole(home):
    run("partition", home / "site", "--sites", 2, "--out", home / "parts")
    patient = rows(home / "parts/site-1/manifest.csv")[0]["patient"]
    assert f"{home / 'site'} is the whole" in withdraw(home / "parts/site-1", patient=patient)


def refusing(monkeypatch, owner, name, folder):
    """Make a function fail below `folder`, as it does for a user without the right. Root has them all."""
    allowed = getattr(owner, name)

    def refuse(path, *arguments, **options):
        if not isinstance(path, int) and Path(path).is_relative_to(folder):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return allowed(path, *arguments, **options)

    monkeypatch.setattr(owner, name, refuse)


def test_a_run_on_a_read_only_site_is_known_to_its_user(home, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    with monkeypatch.context() as patch:
        refusing(patch, Path, "replace", home / "site")
        folder = run_on(home / "site", home / "run")
        assert "could not record this run" in caplog.text
        before = contents(home)
        assert "cannot be written" in withdraw(home / "site", exit_code=1) and contents(home) == before
    withdraw(home / "site")
    assert scored(folder) == ALL[1:]


@pytest.mark.parametrize(("owner", "name"), [(os, "scandir"), (Path, "replace"), (Path, "read_bytes")])
def test_another_users_run_is_named_and_the_rest_is_cleared(home, monkeypatch, owner, name):
    shut, other = (run_on(home / "site", home / each) for each in ("a shut run", "other"))
    with monkeypatch.context() as patch:
        refusing(patch, owner, name, shut)
        assert str(shut) in withdraw(home / "site", exit_code=1).partition("NOT DONE")[2]
    assert scored(other) == ALL[1:]
    withdraw(home / "site")
    assert scored(shut) == ALL[1:]


def test_a_damaged_record_is_named(home):
    run_on(home / "site", home / "run")
    (record,) = home.glob("site/uses/*")
    record.write_text("{")
    assert str(record) in withdraw(home / "site", exit_code=1)


def test_a_run_that_the_site_has_not_recorded_is_named_once(home):
    folder = run_on(home / "site", home / "run")
    shutil.rmtree(home / "site/uses")
    assert "--results" in withdraw(home / "site") and scored(folder) == ALL
    withdraw(home / "site", "--results", folder)
    withdraw(home / "site", patient="P1")
    assert scored(folder) == ALL[2:]


def test_a_run_and_a_partition_are_cleared_though_the_journal_was_lost_and_the_crops_replaced(home, tmp_path):
    folder = run_on(home / "site", home / "run")
    run("partition", home / "site", "--sites", 2, "--out", home / "parts")
    prepare(tmp_path / "photographs", "--size", 48, out=home / "site")
    (home / "site/journal.sqlite").unlink()
    prepare(tmp_path / "photographs", out=home / "site")
    assert withdraw(home / "site").count("The partition") == 1
    assert scored(folder) == ALL[1:] and len(list(home.glob("parts/*/images/*"))) == 3


def test_a_pooled_arms_pictures_go_from_the_site_that_drew_them(home):
    run_on(home / "site", home / "run/sites/south", arms={"pool": {"strategy": "pooled"}})
    for name in (
        "summaries/run.json",
        *(f"sites/north/reconstructions/{arm}.png" for arm in ("pool", "own")),
    ):
        (home / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "run" / name).touch()
    (home / "run/sites/north/errors.html").write_text("pictures")
    withdraw(home / "site")
    assert [path.name for path in home.glob("run/sites/north/reconstructions/*")] == ["own.png"]
    assert "was removed" in (home / "run/sites/north/errors.html").read_text()


def test_the_receipt_names_an_adapted_model_under_its_new_name(home):
    (home / "ours.safetensors").write_text("weights")
    record_adaptation(home / "ours.safetensors", SiteData(home / "site", Study.model_validate(STUDY)))
    renamed = move(home / "ours.safetensors", home / "renamed.safetensors")
    assert f"adapted to the patient's photographs: {renamed}" in withdraw(home / "site")
    assert renamed.read_text() == "weights"
