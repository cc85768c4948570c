"""No figure comes from patients whom a model has seen, whatever has been renamed or copied since."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from in_process import Federation
from ocufed.actions.check import check_study
from ocufed.actions.options import SiteFolders, StudyOptions
from ocufed.cli.main import main
from ocufed.data.site import SiteData
from ocufed.errors import OcufedError
from ocufed.evaluation.record import read_evaluation
from ocufed.inference.adaptation import AdaptOptions, adapt
from ocufed.inference.export import export
from ocufed.models.given import read_given, validation_study
from ocufed.models.lineage import lineage_of
from ocufed.models.model_file import load_model, save_model
from ocufed.report.build import build_report, page
from ocufed.report.results import headline, read_results
from ocufed.report.run import open_run
from ocufed.seen.old_runs import runs_beside
from ocufed.seen.recall import recall
from ocufed.seen.records import Memory
from ocufed.study.loading import load_study
from ocufed.study.schema import UNNAMED
from site_data_prep.options import Options
from site_data_prep.partition import Shares, partition_site
from site_data_prep.prepare import prepare_site
from site_data_prep.site import read_site
from small_sites import MARKER, UNMASKED, make_site, marked_files, write_study

QUICK = {"train": {"rounds": 1}, "privacy": UNMASKED}
ARMS = {"joint": {"strategy": "fedavg", "personalize": {"epochs": 1}}, "alone": {"strategy": "local"}}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Three hospitals that number their patients and name their files alike."""
    folder = tmp_path_factory.mktemp("hospitals")
    grades = {"north": [0, 2] * 25 + [""] * 2, "south": [0, 3] * 15, "coast": [0, 2] * 15}
    return {name: make_site(folder / name, grades[name], seed=70 + i) for i, name in enumerate(grades)}


@pytest.fixture(scope="module")
def first(tmp_path_factory, sites):
    """The hospitals after a study at north and south, with final models."""
    folder = tmp_path_factory.mktemp("first")
    hospitals = Federation(folder, {name: sites[name] for name in ("north", "south")})
    assert hospitals.run(write_study(folder, arms=ARMS, final=True, **QUICK)).finished
    return hospitals


@pytest.fixture(scope="module")
def final(first, tmp_path_factory):
    return Path(
        shutil.copy(first.download / "models/joint/final.safetensors", tmp_path_factory.mktemp("m") / "x")
    )


def ids(*numbers):
    return {f"{MARKER}-id-{number}" for each in numbers for number in each}


def seen_by(model, site, name="elsewhere", runs=()):
    data = SiteData(site, load_study(validation_study(model, [name])), external=True)
    return recall(data, name, lineage_of(load_model(model)[1]), Memory(site, runs=runs))


def scored(hospitals, site, arm="given", split="test"):
    folder = hospitals.output(site)
    folder = folder if folder.exists() else folder.with_name(f"private-{folder.name}")
    tables = [pd.read_csv(path) for path in folder.glob(f"scores/{arm}/global-*.csv")]
    assert tables
    return {patient for table in tables for patient in table["patient"][table["split"] == split]}


def grown(site, folder, taken, new, resave=False, **options):
    """A site in a new folder, of `taken` old photographs and `new` others, under new names and ids."""
    fresh = make_site(folder / "fresh", [0, 2] * (new // 2) or [0, 2], seed=99)
    photographs, rows = folder / "photographs", []
    photographs.mkdir()
    for origin, count, word in ((site, taken, "old"), (fresh, new, "new")):
        for row in pd.read_csv(origin.parent / "labels.csv", dtype=str).head(count).itertuples():
            source, name = origin.parent / "photographs" / row.image, f"{word}-{row.Index}.jpg"
            if resave:
                Image.open(source).resize((96, 96), Image.Resampling.BICUBIC).save(
                    photographs / name, quality=90
                )
            else:
                shutil.copy(source, photographs / name)
            rows.append((name, f"{word}{row.Index}", row.label))
    pd.DataFrame(rows, columns=["image", "patient", "label"]).to_csv(folder / "labels.csv", index=False)
    settings = Options(**{"labels": folder / "labels.csv", "method": "none", "size": 32} | options)
    prepare_site("fundus", photographs, folder / "site", settings)
    return folder / "site"


def validated(folder, model, site, name="ours", **policy):
    hospitals = Federation(folder, {name: site}, policy)
    record = hospitals.run(validation_study(model, [name]), given={"given": model})
    assert record.finished, record.failure
    return hospitals, record.sites[name]


def first_screen(hospitals):
    return page(open_run(hospitals.download), [])


def problems(study, folders, **options):
    found = check_study(StudyOptions(study, **options), SiteFolders(folders), estimate_cost=False).problems
    return " ".join(map(str, found)), all(problem.warning for problem in found)


def test_each_model_of_a_study_has_seen_its_own_patients(first, final, sites):
    fold = first.download / "models/joint/fold-0.safetensors"
    assert seen_by(final, sites["north"]).patients == ids(range(50))
    assert seen_by(fold, sites["north"]).patients == ids(range(50)) - scored(first, "north", "joint")
    assert scored(first, "north", "joint", "validation") <= seen_by(fold, sites["north"]).patients

    at_north = first.output("north") / "models"
    assert not seen_by(at_north / "alone/local-final.safetensors", sites["south"]).patients
    assert seen_by(at_north / "alone/local-final.safetensors", sites["north"]).patients == ids(range(50))
    assert seen_by(at_north / "joint/personalized-final.safetensors", sites["south"]).patients == ids(
        range(30)
    )


def test_patients_who_chose_the_threshold_are_seen_until_it_is_replaced(sites, tmp_path):
    hospitals = Federation(tmp_path / "kits", {"north": sites["north"]})
    evaluation = {"folds": 2, "operating_point": "youden"}
    hospitals.run(write_study(tmp_path, sites=["north"], evaluation=evaluation, **QUICK))
    fold = hospitals.download / "models/fedavg/fold-0.safetensors"
    assert load_model(fold)[1].finding.threshold_chosen_on == "out_of_fold"
    assert seen_by(fold, sites["north"]).patients == ids(range(50))
    assert adapt(fold, sites["north"], AdaptOptions()).gains[""].set_aside == 25
    study = write_study(tmp_path, sites=["north"], evaluation={"folds": 2}, **QUICK)
    assert "sets aside 25 patients" in problems(study, {"north": sites["north"]}, init=fold)[0]


def test_another_hospital_with_the_same_ids_file_names_and_name_is_tested_whole(final, sites):
    seen = seen_by(final, sites["coast"], "north")
    assert not (seen.patients or seen.unrecorded) and seen.namesakes == ids(range(30))
    text, is_ready = problems(
        validation_study(final, ["north"]), {"north": sites["coast"]}, given={"given": final}
    )
    assert is_ready and "30 patient ids that a model of this study has seen in another site folder" in text


@pytest.mark.parametrize("changes", [{}, {"size": 48}, {"resave": True, "size": 64}])
def test_photographs_are_known_in_a_new_folder_under_new_names_and_ids(final, sites, tmp_path, changes):
    site = grown(sites["north"], tmp_path, 12, 10, **changes)
    assert seen_by(final, site).patients == {f"old{number}" for number in range(12)}


def test_a_copy_or_a_partition_knows_without_the_users_settings(final, sites, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
    copy = shutil.copytree(sites["south"], tmp_path / "copy")
    assert seen_by(final, copy).patients == ids(range(30))
    partition_site(copy, tmp_path / "parts", Shares(2))
    part = tmp_path / "parts/site-1"
    assert seen_by(final, part).patients == set(read_site(part)[1]["patient"])

    for record in copy.glob("uses/*.seen"):
        record.write_text("{")
    with pytest.raises(OcufedError, match="records whom a model has seen, and is damaged"):
        seen_by(final, copy)
    shutil.rmtree(copy / "uses")
    assert seen_by(final, copy, "south").unrecorded


def test_a_patient_who_comes_back_with_a_new_photograph_has_been_seen(final, sites, tmp_path):
    home = shutil.copytree(sites["south"].parent, tmp_path / "south")
    with (home / "labels.csv").open("a") as sheet:
        for number, patient in enumerate([f"{MARKER}-id-3", "newcomer"]):
            shutil.copy(
                sites["coast"].parent / f"photographs/{MARKER}-file-{number}-0.jpg",
                home / f"photographs/{number}.jpg",
            )
            sheet.write(f"{number}.jpg,{patient},3,,f\n")
    (home / f"photographs/{MARKER}-file-3-0.jpg").unlink()
    prepare_site(
        "fundus",
        home / "photographs",
        home / "site",
        Options(labels=home / "labels.csv", method="none", size=32),
    )
    assert seen_by(final, home / "site").patients == ids(range(30))


def test_only_the_new_patients_are_tested_and_the_others_are_counted(final, sites, tmp_path):
    site = grown(sites["north"], tmp_path, 12, 20)
    export(final, tmp_path / "theirs.onnx")
    for model in (final, tmp_path / "theirs.onnx"):
        hospitals, told = validated(tmp_path / f"kits{model.suffix}", model, site, onnx_models=True)
        assert scored(hospitals, "ours") == {f"new{number}" for number in range(20)}
        figures = read_evaluation(hospitals.download).findings[UNNAMED].sites["ours"]
        assert (told.set_aside, figures.patients_set_aside, figures.cohort.size.images) == (12, 12, 20)
        assert "Site ours set aside 12 patients (12 images)" in first_screen(hospitals)
    assert MARKER.encode() not in final.read_bytes() and not marked_files(hospitals.download)


def test_a_few_seen_patients_are_hidden_among_others(final, sites, tmp_path):
    site = grown(sites["north"], tmp_path, 2, 30)
    hospitals, told = validated(tmp_path / "kits", final, site)
    tested = scored(hospitals, "ours")
    assert told.set_aside == 5 and len(tested) == 27 and not tested & {"old0", "old1"}
    assert (
        read_evaluation(hospitals.download).findings[UNNAMED].sites["ours"].models["given/global"].confusion
    )


def test_two_models_test_sets_never_differ_by_a_few_patients_of_a_class(first, final, sites, tmp_path):
    site = grown(sites["north"], tmp_path, 7, 40)
    stranger = first.output("south") / "models/alone/local-final.safetensors"
    hospitals, counts = Federation(tmp_path / "kits", {"ours": site}), []
    for model in (stranger, final, stranger):
        assert hospitals.run(validation_study(model, ["ours"]), given={"given": model}).finished
        cleared, alarms, missed, found = (
            read_evaluation(hospitals.download)
            .findings[UNNAMED]
            .sites["ours"]
            .models["given/global"]
            .confusion
        )
        counts.append((cleared + alarms, missed + found))
    # Four of the seven are healthy and three are not, so more of each are set aside.
    assert counts[0] == counts[2] == (24, 23)
    assert all(5 <= whole - fewer <= 7 for whole, fewer in zip(*counts[:2], strict=True))


def test_an_adapted_model_is_not_validated_on_its_own_patients(final, sites, tmp_path):
    site, ours = shutil.copytree(sites["coast"], tmp_path / "my-site"), tmp_path / "ours.safetensors"
    adapt(final, site, AdaptOptions(out=ours, sensitivity=0.97))
    result = CliRunner().invoke(
        main, ["validate", str(ours), f"--site=ours={site}", f"--out={tmp_path / 'run'}"]
    )
    assert result.exit_code == 1 and "no patient is left to test" in result.output
    assert not (tmp_path / "run").exists() and read_given(ours).source.target == 0.97

    hospitals, told = validated(tmp_path / "kits", ours, site)
    assert (
        told.set_aside == 30
        and not read_evaluation(hospitals.download).findings[UNNAMED].sites["ours"].models
    )
    assert "Nobody was tested at ours" in first_screen(hospitals)


def test_a_chain_of_a_study_an_adaptation_and_another_study_forgets_nobody(final, sites, tmp_path):
    adapt(final, sites["coast"], AdaptOptions(out=tmp_path / "second"))
    fourth = make_site(tmp_path / "fourth", [0, 2] * 5 + [""] * 2, seed=80)
    public = make_site(tmp_path / "public", [""] * 4, seed=81)
    hospitals = Federation(tmp_path / "kits", {"west": fourth}, public={"set": public})
    pretrain = {"method": "simclr", "rounds": 1, "public": {"name": "set", "site": "west", "epochs": 1}}
    study = write_study(tmp_path, sites=["west"], final=True, pretrain=pretrain, **QUICK)
    assert hospitals.run(study, init=tmp_path / "second").finished
    third = hospitals.download / "models/fedavg/final.safetensors"
    counts = [len(seen_by(third, site).patients) for site in (*sites.values(), fourth, public)]
    assert counts == [50, 30, 30, 12, 4]


def test_a_private_head_has_seen_its_public_set(first, tmp_path):
    public = make_site(tmp_path / "public", [0, 2] * 10, seed=82)
    hospitals = Federation(tmp_path / "kits", first.sites, public={"set": public})
    arm = {"strategy": "linear_probe", "steps": 2, "public": {"name": "set", "components": 8}}
    assert hospitals.run(write_study(tmp_path, privacy={"epsilon": 50}, train={}, arms={"a": arm})).finished
    head = hospitals.download / "models/a/fold-0.safetensors"
    assert seen_by(head, public).patients == ids(range(20))
    assert seen_by(head, first.sites["south"]).patients == ids(range(30)) - scored(hospitals, "south", "a")


def test_beside_an_old_model_every_arm_is_tested_on_the_same_new_patients(final, sites, tmp_path):
    folders = {"renamed": grown(sites["north"], tmp_path, 20, 30), "south": sites["south"]}
    arms = ARMS | {"old": {"strategy": "given"}}
    evaluation = {"folds": 2, "operating_point": "sensitivity"}
    study = write_study(tmp_path, sites=list(folders), arms=arms, evaluation=evaluation, final=True, **QUICK)
    hospitals = Federation(tmp_path / "kits", folders)
    record = hospitals.run(study, given={"old": final})
    assert record.finished, record.failure
    new = {f"new{number}" for number in range(30)}
    assert scored(hospitals, "renamed", "old") == scored(hospitals, "renamed", "joint") == new
    assert not scored(hospitals, "south", "joint") and record.sites["south"].folds[0].train > 0
    assert "Nobody was tested at south" in first_screen(hospitals)
    assert (
        CliRunner().invoke(main, ["report", str(hospitals.download)], catch_exceptions=False).exit_code == 0
    )


@pytest.mark.parametrize("private", [False, True])
def test_training_from_a_model_tests_only_whom_it_has_not_seen(first, sites, tmp_path, private):
    hospitals = Federation(tmp_path / "kits", first.sites)
    head = {
        "arms": {"fedavg": {"strategy": "linear_probe"}},
        "privacy": {"epsilon": 30},
        "train": {"rounds": 2},
    }
    study = write_study(tmp_path, seed=1, **QUICK | (head if private else {}))
    record = hospitals.run(study, init=first.download / "models/joint/fold-0.safetensors")
    assert record.finished, record.failure
    for site in first.sites:
        assert scored(hospitals, site, "fedavg") <= scored(first, site, "joint")
    assert (record.sites["north"].set_aside == 0) == private
    assert "set aside" in first_screen(hospitals)


@pytest.mark.parametrize("evaluation", [{"operating_point": "sensitivity"}, {"folds": 2}])
def test_training_from_a_model_that_has_seen_everyone_gives_a_model_and_no_figure(
    first, final, tmp_path, evaluation
):
    hospitals = Federation(tmp_path / "kits", first.sites)
    study = write_study(tmp_path, arms=ARMS, evaluation=evaluation, final=True, **QUICK)
    assert hospitals.run(study, init=final).finished
    assert "Nobody was tested at north" in build_report(hospitals.download).read_text()
    assert read_results(hospitals.download).empty and "Nobody was tested" in headline(hospitals.download)
    assert not load_model(hospitals.download / "models/joint/final.safetensors")[1].finding.estimates


def test_an_external_site_that_copies_a_training_site_tests_the_other_patients(sites, tmp_path):
    folders = {"north": sites["north"], "abroad": grown(sites["north"], tmp_path, 12, 20, resave=True)}
    arms = {"pooled": {"strategy": "pooled"}}
    study = write_study(tmp_path, sites=["north"], external=["abroad"], arms=arms, train={"rounds": 1})
    text, is_ready = problems(study, folders)
    assert is_ready and "site abroad: sets aside 12 patients" in text and "site north: sets" not in text
    hospitals = Federation(tmp_path / "kits", folders)
    assert hospitals.run(study).finished
    assert scored(hospitals, "abroad", "pooled") == {f"new{number}" for number in range(20)}


def test_adapting_uses_only_the_patients_that_are_new_to_the_model(final, sites, tmp_path):
    gain = adapt(final, grown(sites["north"], tmp_path, 12, 20), AdaptOptions()).gains[""]
    assert (gain.set_aside, gain.patients) == (12, 20) and "AUC" in gain.figures
    result = CliRunner().invoke(main, ["adapt", str(final), str(sites["south"])])
    assert result.exit_code == 0 and "no figure is given" in result.output and "AUC" not in result.output


def test_the_models_of_an_earlier_release_are_traced_through_their_runs_or_by_name(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/0e692c5.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    north, clinic = (tmp_path / "sites" / name for name in ("north", "clinic"))
    models = {
        name: tmp_path / path
        for name, path in json.loads((tmp_path / "predictions/models.json").read_text()).items()
    }
    everyone, renamed = set(read_site(north)[1]["patient"]), shutil.copytree(north, tmp_path / "renamed")

    def through_its_run(model):
        return seen_by(model, renamed, runs=tuple((run.name, run) for run in runs_beside([model])))

    assert through_its_run(models["final"]).patients == everyone
    members, info = load_model(models["final"])
    lineage = (info.lineage[0].model_copy(update={"fold": 1}),)
    save_model(
        fold := models["final"].with_name("fold-1"), members, info.model_copy(update={"lineage": lineage})
    )
    scores = pd.read_csv(tmp_path / "runs/masked/sites/north/scores/head/global-fold-1.csv")
    assert through_its_run(fold).patients == everyone - set(scores.query("split == 'test'")["patient"])

    assert seen_by(models["final"], renamed, "north").unrecorded
    assert seen_by(models["adapted"], tmp_path / "sites/coast", "ours").unrecorded
    info = load_model(models["adapted"])[1]
    assert info.finding.target == info.finding.adapted["target"]
    model = Path(shutil.copy(models["final"], tmp_path / "moved"))
    text, is_ready = problems(validation_study(model, ["ours"]), {"ours": clinic}, given={"given": model})
    assert is_ready and "does not record where all its patients came from" in text
