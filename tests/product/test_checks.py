"""A user's mistake is one clear message, before any training."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import ocufed
from build_jobs import JOBS, build_jobs
from ocufed.cli.main import main
from small_sites import make_site, marked_files, site_flags, write_study


def ocufed_says(*words, fails=True):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def test_check_accepts_a_sound_study(two_sites, tmp_path):
    said = ocufed_says(
        "check", write_study(tmp_path), *site_flags(two_sites), "--set=train.rounds=100", fails=False
    )
    # tiny_cnn has 32,688 convolution weights, 4 x 144 of BatchNorm and 130 of the head: 0.134 MB.
    assert "trial is ready" in said and "the sites send 27 MB in all" in said


@pytest.mark.parametrize("command", ["check", "simulate"])
def test_every_problem_is_listed_at_once(two_sites, tmp_path, command):
    broken = shutil.copytree(two_sites["south"], tmp_path / "broken")
    image = (broken / "manifest.csv").read_text().splitlines()[1].split(",")[0]
    (broken / image).write_bytes((broken / image).read_bytes()[:200])
    sites = {"missing": tmp_path / "nowhere", "broken": broken, "healthy": make_site(tmp_path / "h", [0] * 9)}
    study = write_study(
        tmp_path, sites=[*sites, "forgotten"], train={"batchsize": 4}, pretrain={"method": "mae"}
    )
    out = ["--out", tmp_path / "run"] if command == "simulate" else []
    said = ocufed_says(command, study, *site_flags(sites), *out)
    assert "6 problems" in said
    for expected in (
        "Did you mean 'batch_size'?",
        "MAE",
        "nowhere",
        image,
        "one class only",
        "--site forgotten=",
    ):
        assert expected in said
    assert not (tmp_path / "run").exists()


def test_more_folds_than_patients_of_a_class_is_said_before_training(tmp_path):
    site = make_site(tmp_path / "few", [0] * 20 + [2] * 4, eyes=2)
    said = ocufed_says(
        "check", write_study(tmp_path, sites=["few"]), f"--site=few={site}", "--set=evaluation.folds=10"
    )
    assert "4 patients of class referable, fewer than the 10 folds" in said


def test_sites_on_different_scales_join_only_as_referable(two_sites, tmp_path):
    sites = two_sites | {"south": make_site(tmp_path / "m", [0, 3] * 8, grading_scale="messidor")}
    words = ["check", write_study(tmp_path), *site_flags(sites)]
    ocufed_says(*words, fails=False)
    assert "south: is graded on the messidor scale" in ocufed_says(*words, "--set=task.labels=grades")


def test_other_preprocessing_is_refused_and_small_images_are_a_warning(two_sites, tmp_path):
    words = ["check", write_study(tmp_path), *site_flags(two_sites)]
    assert "was prepared with method none" in ocufed_says(*words, "--set=preprocessing.method=otsu")
    assert "prepared at 32 px" in ocufed_says(*words, "--set=model.size=64", fails=False)


def test_missing_weights_are_an_error(two_sites, tmp_path, monkeypatch):
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    study = write_study(tmp_path, model={"name": "resnet18", "size": 32})
    assert "weights for resnet18 are missing" in ocufed_says("check", study, *site_flags(two_sites))


@pytest.mark.parametrize("command", ["simulate", "job", "demo"])
def test_an_existing_folder_is_left_as_it_is(two_sites, tmp_path, command):
    study = write_study(tmp_path)
    words = {"simulate": [study, *site_flags(two_sites)], "job": [study], "demo": []}[command]
    assert "exists already" in ocufed_says(command, *words, "--out", tmp_path)
    assert list(tmp_path.iterdir()) == [study]


def test_a_job_leaves_out_pooled_arms_and_holds_no_path(tmp_path):
    study = write_study(tmp_path, arms={"all": {"strategy": "pooled"}, "fedavg": {"strategy": "fedavg"}})
    assert "Left out: all" in ocufed_says("job", study, "--out", tmp_path / "job", fails=False)
    texts = [path.read_text() for path in (tmp_path / "job").rglob("*.*")]
    assert len(texts) == 5 and not any(str(tmp_path) in text or "pooled" in text for text in texts)
    assert not marked_files(tmp_path / "job")


def test_the_jobs_folder_is_in_step_with_the_presets(tmp_path):
    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    build_jobs(tmp_path)
    assert contents(JOBS) == contents(tmp_path), "run scripts/build_jobs.py"


def test_a_preset_is_listed_and_copied_out(tmp_path):
    assert "three-hospitals" in ocufed_says("presets", fails=False)
    ocufed_says("presets", "three-hospitals", "--out", tmp_path / "mine.yaml", fails=False)
    assert ocufed.load_study(tmp_path / "mine.yaml") == ocufed.load_study("three-hospitals")
    assert "exists already" in ocufed_says("presets", "fedted", "--out", tmp_path / "mine.yaml")


def test_help_imports_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ocufed", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "simulate" in done.stdout and "click" in done.stderr and "torch" not in done.stderr


def test_the_public_names_exist_and_are_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "interface.md").read_text()
    for name in ocufed.__all__:
        assert callable(getattr(ocufed, name)) and f"`{name}" in manual


@pytest.mark.parametrize("command", ["check", "simulate"])
def test_without_unix_a_command_that_needs_it_says_so(two_sites, tmp_path, monkeypatch, command):
    monkeypatch.delitem(sys.modules, "ocufed.actions.simulation", raising=False)
    for name in ("fcntl", "resource"):
        monkeypatch.setitem(sys.modules, name, None)
    out = ["--out", tmp_path / "run"] * (command == "simulate")
    assert "needs Linux" in ocufed_says(command, write_study(tmp_path), *site_flags(two_sites), *out)
