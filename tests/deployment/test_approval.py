"""A site runs only the very study that someone there has approved."""

import getpass
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from in_process import Federation, write_credentials
from ocufed import OcufedError
from ocufed.actions.approval import (
    approve_study,
    list_approvals,
    read_proposal,
    review_study,
    revoke_approval,
)
from ocufed.actions.job import make_job
from ocufed.actions.options import StudyOptions
from ocufed.cli.main import main
from ocufed.federation.kit.guard import check_archive
from ocufed.federation.shareables import pack_task, read_tensors
from small_sites import write_study

JOB_ID = "01234567-0123-0123-0123-0123456789ab"


@pytest.fixture
def hospitals(federation, two_sites):
    hospitals = federation(policy={"studies": "approved"})
    for name, folder in two_sites.items():
        write_credentials(hospitals.folder / name / "startup", name)
        (hospitals.folder / name / f"local/ocufed-{name}.yaml").write_text(f"folder: {folder}")
    return hospitals


@pytest.fixture
def kit(hospitals):
    return hospitals.folder / "north"


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, train={"rounds": 2})


@pytest.fixture(scope="module")
def models(two_sites, tmp_path_factory):
    """Two model files that fit the study."""
    hospitals = Federation(folder := tmp_path_factory.mktemp("models"), two_sites)
    hospitals.run(write_study(folder, train={"rounds": 1}, final=True))
    return sorted(hospitals.download.glob("models/*/*.safetensors"))


def test_the_server_cannot_talk_a_site_out_of_the_masks_that_it_approved(hospitals, study, two_sites):
    def as_an_old_run(site, task, config, data):
        data.update(pack_task(config.model_copy(update={"old_defaults": ["no_masks"]}), read_tensors(data)))

    for name in two_sites:
        approve_study(hospitals.folder / name, proposal(study))
    hospitals.before = as_an_old_run
    assert "approve" in hospitals.run(study).failure
    assert {task for _, task, *_ in hospitals.answers} == {"describe"}


def proposal(study, *changes, **options):
    return read_proposal(StudyOptions(study, changes, **options))


def approve_everywhere(hospitals, asked):
    for name in hospitals.sites:
        approve_study(hospitals.folder / name, asked)


def site(*words, typed=None):
    return CliRunner().invoke(main, ["site", *map(str, words)], input=typed, catch_exceptions=False)


def kinds_that_left(kit):
    return [json.loads(line).get("kind") for line in (kit / "results/gate.jsonl").read_text().splitlines()]


def test_nothing_is_read_or_sent_before_approval_and_the_lead_hears_who_is_missing(hospitals, kit, study):
    asked = proposal(study)
    failure = hospitals.run(study).failure
    assert f"Sites north, south have yet to approve this study (digest {asked.digest[:16]})" in failure
    assert set(kinds_that_left(kit)) == {"task_id", "error"}
    assert {path.name for path in (kit / "results").iterdir()} == {"gate.jsonl", "errors.log"}

    approve_study(hospitals.folder / "south", asked)
    assert hospitals.run(study).failure.startswith("Site north has yet to approve")
    approve_study(kit, asked)
    assert hospitals.run(study, resume=True).finished

    assert "have yet to approve" in hospitals.run(study, "train.rounds=3").failure
    assert "train.rounds was 2 and is now 3." in (kit / "results/errors.log").read_text()


@pytest.mark.parametrize("hook", ["before", "inside"])
def test_revoking_ends_a_running_job_and_keeps_back_the_answer_in_hand(hospitals, kit, study, hook):
    approve_everywhere(hospitals, proposal(study))

    def revoke(name, task, config, shareable):
        if (name, task, config.round) == ("north", "train", 2):
            revoke_approval(kit, "trial", by="Dr Rao")

    setattr(hospitals, hook, revoke)
    assert "north failed: it has yet to approve this study, or has revoked" in hospitals.run(study).failure
    assert kinds_that_left(kit).count("weights") == 1
    assert "revoked by Dr Rao" in review_study(kit, proposal(study)).status

    setattr(hospitals, hook, lambda *task: None)
    approve_study(kit, proposal(study))
    assert hospitals.run(study, "federation.timeout=99", resume=True).finished
    assert [bool(each.revoked) for each in list_approvals(kit).approvals] == [True, False]


@pytest.mark.parametrize(
    "change",
    [
        "name=other",
        "sites=[north, coast]",
        "external=[coast]",
        "task.column=oedema",
        "task.labels=grades",
        "evaluation.folds=2",
        "evaluation.subgroups=[note]",
        "evaluation.compare=[grader]",
        "share_local_models=true",
        "seed=1",
        "final=true",
        "train.lr=0.5",
        "federation.compression=int8",
        "arms.fedavg.personalize={epochs: 1}",
        "arms.alone={strategy: local}",
        "disease=glaucoma",
    ],
)
def test_a_changed_study_has_another_digest(study, change):
    assert proposal(study, change).digest != proposal(study).digest


def test_the_digest_follows_the_order_of_arms_and_not_the_spelling(tmp_path):
    arms = {"a": {"strategy": "fedavg"}, "b": {"strategy": "local"}}
    first = proposal(write_study(tmp_path, arms=arms))
    spelt_out = proposal(write_study(tmp_path, arms=arms), "seed=0", "train.augment.rotation=30")
    assert spelt_out.digest == first.digest
    assert proposal(write_study(tmp_path, arms=dict(reversed(arms.items())))).digest != first.digest


def test_a_job_has_its_study_files_digest_with_models_pooled_arms_and_resumes(tmp_path, models):
    arms = {"pooled": {"strategy": "pooled"}, "new": {"strategy": "fedavg"}, "old": {"strategy": "given"}}
    study, (one, other) = write_study(tmp_path, arms=arms), models
    options = StudyOptions(study, init=one, given={"old": other})
    digest = read_proposal(options).digest
    for name, resume in (("job", None), ("again", JOB_ID)):
        job = make_job(options, tmp_path / name, resume=resume)
        assert job.left_out == ["pooled"] and job.digest == digest[:16]
        for part in ("", "app_site", "app_site/config/study.yaml"):
            assert proposal(job.folder / part).digest == digest
    archive = shutil.make_archive(tmp_path / "app", "zip", job.folder / "app_site")
    check_archive((tmp_path / archive).read_bytes())

    others = [(other, other), (None, other), (one, one)]
    assert digest not in {proposal(study, init=init, given={"old": old}).digest for init, old in others}
    with pytest.raises(OcufedError, match="Remove --set"):
        proposal(job.folder, "seed=1")


def test_a_site_refuses_a_starting_model_that_it_has_not_approved(hospitals, study, models):
    approve_everywhere(hospitals, proposal(study, init=models[0]))
    for init in (None, models[1]):
        assert "yet to approve" in hospitals.run(study, init=init).failure
    assert hospitals.run(study, init=models[0]).finished


@pytest.mark.parametrize("typed", ["", "\n", "n\n", "yes please\n"])
def test_only_a_yes_approves(kit, study, typed):
    result = site("approve", kit, study, typed=typed)
    assert result.exit_code == 1 and "WHAT LEAVES THE HOSPITAL" in result.output
    assert list_approvals(kit).approvals == []


def test_the_commands_record_who_and_when(kit, study):
    assert site("approve", kit, study, "--by", "Dr Rao", typed="y\n").exit_code == 0
    assert "It was approved by Dr Rao" in site("approve", kit, study, "--yes").output
    changed = site("approve", kit, study, "--set=seed=1", "--yes").output
    assert "seed was 0 and is now 1" in " ".join(changed.split())
    first, second = list_approvals(kit).approvals
    assert (first.digest, first.approved.by) == (proposal(study).digest, "Dr Rao")
    assert first.approved.account == second.approved.by == getpass.getuser()
    assert timedelta(0) <= datetime.now(UTC) - first.approved.at < timedelta(minutes=10)

    assert site("revoke", kit, second.digest[:2]).exit_code == 1
    assert site("revoke", kit, second.digest[:16]).exit_code == 0
    assert ["REVOKED" in line for line in site("approvals", kit).stdout.splitlines()] == [False, True]
    assert site("revoke", kit, study).exit_code == 0
    assert all(each.revoked for each in list_approvals(kit).approvals)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("task.column=oedema", "policy.label_columns"),
        ("sites=[coast, south]", "this kit is north's"),
        ("arms.old={strategy: given}", "Add --given old=MODEL"),
        ("model.name=nothing", "nothing"),
    ],
)
def test_a_study_that_could_not_run_here_is_not_approved(kit, study, change, cause):
    result = site("approve", kit, study, f"--set={change}", "--yes")
    assert result.exit_code == 1 and cause in result.output
    with pytest.raises(OcufedError, match=cause):
        approve_study(kit, proposal(study, change))
    assert list_approvals(kit).approvals == []


def test_a_private_study_too_small_to_show_anything_is_not_approved(kit, tmp_path):
    study = write_study(
        tmp_path, train={}, arms={"a": {"strategy": "linear_probe"}}, privacy={"epsilon": 0.5}
    )
    result = site("approve", kit, study, "--yes")
    assert result.exit_code == 1 and "is too small" in result.output


def test_the_leads_text_cannot_steer_the_terminal(kit, tmp_path):
    study = write_study(tmp_path, data_note="Harmless\x1b[2J\r\u202e")
    said = CliRunner().invoke(main, ["site", "approve", str(kit), str(study)], color=True).output
    assert "Harmless" in said and said.replace("\n", "").isprintable()


def test_a_damaged_record_approves_nothing_and_is_not_overwritten(hospitals, kit, study):
    approve_everywhere(hospitals, proposal(study))
    (kit / "local/approvals.json").write_text("{")
    assert hospitals.run(study).failure.startswith("Site north has yet to approve")
    with pytest.raises(OcufedError, match="is damaged"):
        approve_study(kit, proposal(study))
    assert (kit / "local/approvals.json").read_text() == "{"


def test_approvals_made_at_once_are_all_kept_and_nothing_is_printed(kit, study, capsys):
    asked = [proposal(study, f"seed={seed}") for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda each: approve_study(kit, each), asked))
    review_study(kit, asked[0])
    assert len(revoke_approval(kit, "trial").approvals) == 6
    assert capsys.readouterr() == ("", "")


def test_a_list_of_names_keeps_its_meaning_and_the_commands_say_so(hospitals, kit, study):
    hospitals.policy = {"studies": ["trial"]}
    assert hospitals.run(study).finished
    assert "its policy does not accept" in hospitals.run(study, "name=other").failure
    assert "approved or not" in site("approve", kit, study, "--yes").output
    assert "approved or not" in site("revoke", kit, "trial").output
