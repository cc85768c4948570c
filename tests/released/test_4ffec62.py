"""What release 4ffec62 wrote opens whole, and a program written against it runs.

The archive and the program never change. A later release adds an archive of only what it changed.
"""

import json
import shutil
import tarfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ocufed
from in_process import Federation
from ocufed.cli.main import main
from ocufed.federation.kit.folder import Kit
from ocufed.federation.kit.safeguards import safeguard_problems
from ocufed.stored.runs import read_run
from ocufed.study.loading import WITHOUT_MASKS
from ocufed.study.policy import Policy, read_site_settings
from ocufed.updates.weighting import mean_loss
from released import program
from site_data_prep.site import read_site

pytestmark = pytest.mark.xdist_group("released")
KEY = ["arm", "model", "site", "fold", "metric"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("4ffec62.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sites():
    return {name: Path(folder).resolve() for name, folder in program.SITES.items()}


def command(arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def figures(path):
    table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    numbers = table.set_index(KEY)[["value", "ci_low", "ci_high"]]
    return numbers.replace("", "nan").astype(float)


@pytest.mark.parametrize(("kind", "name"), [("fundus", "north"), ("face", "eyes")])
def test_a_site_keeps_its_corrections_when_it_is_prepared_again(kind, name):
    site = Path("sites", name)
    info, before = read_site(site)
    pixels = {image: (site / image).read_bytes() for image in before["image"]}
    assert "p00a.jpg" not in set(before["source"]) and info.kept == len(before)

    method = "--method none" * (kind == "face")
    sheet = f"--labels photographs/{name}.csv"
    command(f"prepare {kind} photographs/{name} {sheet} --out {site} --size 32 {method}".split())
    columns = ["image", "source", "patient", "label", "sex", "crop_x", "crop_y", "crop_w", "crop_h"]
    assert read_site(site)[1][columns].equals(before[columns])
    assert pixels == {image: (site / image).read_bytes() for image in pixels}


@pytest.mark.parametrize("name", ["fundus", "face"])
def test_a_study_file_means_what_it_meant_but_for_masks(name):
    study, stored = f"studies/{name}.yaml", read_run(Path("runs", name)).study
    assert ocufed.load_study(study, [WITHOUT_MASKS]).model_dump() == stored.model_dump()
    assert ocufed.load_study(study).privacy.secure_aggregation == (len(stored.sites) > 1)


def test_a_simulation_that_began_without_masks_is_resumed_as_it_was(sites):
    assert ocufed.simulate("studies/fundus.yaml", sites, "runs/fundus", resume=True).is_file()
    assert not read_run(Path("runs/fundus")).study.privacy.secure_aggregation
    with pytest.raises(ocufed.OcufedError, match="secure_aggregation was False"):
        masks = ["privacy.secure_aggregation=true"]
        ocufed.simulate("studies/fundus.yaml", sites, "runs/fundus", resume=True, changes=masks)


@pytest.mark.parametrize("name", ["fundus", "face"])
def test_a_report_is_rebuilt_with_the_same_figures(name):
    run = Path("runs", name)
    before = figures(run / "metrics.csv")
    (run / "report.html").unlink()
    command(["report", str(run)])
    assert before["value"].notna().sum() > 10 and (run / "report.html").is_file()
    # These two could lie 0.25 from the gathered scores' AUC, and so are now withheld.
    for arm in ("fedprox", "scaffold") * (name == "fundus"):
        before.loc[(arm, "global", "all sites", "all", "auc"), :] = np.nan
    pd.testing.assert_frame_equal(figures(run / "metrics.csv").loc[before.index], before, atol=1e-9)


@pytest.mark.parametrize("name", ["global", "personalized", "face"])
def test_a_model_predicts_the_same_scores(name):
    model, site = json.loads(Path("predictions/models.json").read_text())[name]
    before = pd.read_csv(f"predictions/{name}.csv")
    after = ocufed.predict(model, f"photographs/{site}")
    assert list(after["image"]) == list(before["image"]) and set(before) <= set(after)
    assert before["score"].nunique() > 10
    # Processors differ in the last digits.
    np.testing.assert_allclose(after["score"].astype(float), before["score"], atol=1e-4)


def test_a_job_runs_to_the_figures_that_it_gave(sites, tmp_path):
    federation = Federation(tmp_path / "kits", sites, policy={"min_cell": 1})
    record = federation.submit(Path("job"))
    assert record.finished and record.left_out == ["pooled"]
    earlier = read_run(Path("runs/fundus"))
    earlier_stages = {earlier.plan.stages[key]: stage for key, stage in earlier.stages.items()}
    for key, stage in record.stages.items():
        before = earlier_stages[record.plan.stages[key]]
        first, then = (each.rounds[0].training.values() for each in (before, stage))
        if record.plan.stages[key].at_sites:
            assert not then and stage.kept.keys() == before.kept.keys()
            continue
        assert sum(part.images for part in then) == sum(part.images for part in first)
        assert mean_loss(then) == pytest.approx(mean_loss(first), abs=0.02)


def test_an_unfinished_run_resumes(sites, tmp_path):
    job = json.loads(Path("unfinished/job.json").read_text())
    resumed, fresh = Federation(tmp_path / "unfinished", sites), Federation(tmp_path / "fresh", sites)
    resumed.job_id = resumed.run_id = job["id"]
    resumed.policy = {"secure_aggregation": True}
    assert "its policy" in resumed.run("studies/fundus.yaml", *job["changes"], resume=True).failure
    resumed.policy, resumed.answers = {}, []
    record = resumed.run("studies/fundus.yaml", *job["changes"], resume=True)
    assert record.finished and not record.study.privacy.secure_aggregation
    assert fresh.run("studies/fundus.yaml", *job["changes"], WITHOUT_MASKS).finished
    assert {config.round for _, task, config, _ in resumed.answers if task == "train"} == {3}
    for name, weights in fresh.weights().items():
        for key, array in weights.items():
            np.testing.assert_allclose(resumed.weights()[name][key], array, atol=1e-4)
    # Only a file that never spoke of masks goes on without them.
    refused = fresh.run("studies/fundus.yaml", *job["changes"], resume=True)
    assert "secure_aggregation was False" in refused.failure


def test_a_sites_settings_open():
    settings = read_site_settings(Path("kit/north/local/ocufed-north.yaml"))
    assert settings.folder.name == "north"
    assert settings.policy == Policy(studies="any")


def class_paths(value):
    if isinstance(value, str):
        yield from [value] * value.startswith("ocufed.")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from class_paths(item)


@pytest.mark.parametrize(
    ("name", "role", "lacking"), [("north", "client", "the guard"), ("localhost", "server", "JobReaper")]
)
def test_a_kit_is_told_the_one_file_that_it_needs_anew(name, role, lacking):
    (problem,) = safeguard_problems(Kit(Path("kit", name), role))
    assert "resources.json lacks" in problem.text and lacking in problem.text


def test_every_class_that_a_sites_kit_or_a_job_names_exists_and_is_allowed():
    named = {
        path: set(class_paths(json.loads(path.read_text()))) for path in Path().glob("kit/north/*/*.json")
    }
    assert sum(map(len, named.values())) >= 4
    for path in set().union(*named.values()):
        module, _, name = path.rpartition(".")
        assert not name or isinstance(getattr(import_module(module), name), type)

    shutil.move("job", "old-job")
    command(["job", "studies/fundus.yaml", "--out", "job"])
    for job in ("old-job", "job"):
        for kit, config in (
            ("north", "site/config/config_fed_client"),
            ("localhost", "server/config/config_fed_server"),
        ):
            allowed = json.loads(Path(f"kit/{kit}/local/resources.json").read_text())["class_allow_list"]
            paths = list(class_paths(json.loads(Path(f"{job}/app_{config}.json").read_text())))
            assert paths and all(path.startswith(tuple(allowed)) for path in paths)


def check_flags(command, flags):
    for name, wanted in flags.items():
        if isinstance(wanted, dict):
            check_flags(command.get_command(None, name), wanted)
        else:
            (parameter,) = [each for each in command.params if name in each.opts]
            assert set(wanted) <= set(getattr(parameter.type, "choices", wanted))


def test_every_command_keeps_its_flags_and_their_choices():
    check_flags(main, json.loads(Path("flags.json").read_text()))


@pytest.mark.flare
def test_the_program_runs():
    program.python()
    program.commands(command)
