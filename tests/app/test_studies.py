"""Studies in the app: what the command line approves and shows, for people with a browser."""

import json
import subprocess
import sys

import pytest
import yaml
from playwright.sync_api import expect

from app.visiting import Visitor, words
from in_process import Federation, write_credentials
from ocufed.actions.activity import read_activity
from ocufed.actions.approval import list_approvals, read_proposal
from ocufed.actions.options import StudyOptions
from ocufed.release.ledger import Ledger
from ocufed.release.ledger_setup import set_up_ledger
from ocufed.site.gate import append_to_log
from ocufed.study.loading import load_study
from ocufed.study.policy import read_site_settings
from prep.commands import run
from small_sites import write_study

SETTINGS = "local/ocufed-north.yaml"


@pytest.fixture(scope="module")
def kit(tmp_path_factory, two_sites):
    """North's kit, after a study with a model of its own."""
    hospitals = Federation(folder := tmp_path_factory.mktemp("kits"), two_sites)
    hospitals.simulated = False
    study = write_study(folder, train={"rounds": 1}, arms={"alone": {"strategy": "local"}})
    assert not hospitals.run(study).failure
    write_credentials(folder / "north/startup", "north")
    return folder / "north"


@pytest.fixture
def output(kit):
    return read_site_settings(kit / SETTINGS).output


@pytest.fixture(autouse=True)
def as_it_was(kit, output):
    files = {path: path.read_bytes() for path in (output / "gate.jsonl", kit / SETTINGS)}
    yield
    for path, content in files.items():
        path.write_bytes(content)
    (kit / "local/approvals.json").unlink(missing_ok=True)


@pytest.mark.browser
def test_a_study_is_read_approved_and_revoked_and_its_errors_are_shown(page, kit, tmp_path):
    study = write_study(tmp_path, name="next", data_note="<b>Synthetic</b>")
    page.goto("/studies/")
    page.get_by_label("The job's folder").fill(str(study))
    page.get_by_role("button", name="Read it").click()
    expect(page.get_by_role("heading", name="What leaves the hospital")).to_be_visible()
    expect(page.get_by_text("<b>Synthetic</b>")).to_be_visible()
    page.get_by_role("button", name="Approve this study").click()
    expect(page.get_by_label("Your name")).to_have_accessible_description("Type your name, for the record.")
    assert not list_approvals(kit).approvals
    page.get_by_label("Your name").fill("Ada")
    page.get_by_role("button", name="Approve this study").click()
    page.get_by_text("Revoke", exact=True).click()
    page.get_by_label("Your name").fill("Ben")
    page.get_by_role("button", name="Revoke the approval").click()
    expect(page.get_by_text("Revoked by Ben")).to_be_visible()
    (approval,) = list_approvals(kit).approvals
    assert (approval.digest, approval.approved.by) == (read_proposal(StudyOptions(study)).digest, "Ada")

    page.get_by_role("table").get_by_role("link").click()
    page.get_by_role("link", name="See the models' errors").click()
    assert page.locator("img").first.evaluate("image => image.decode().then(() => image.naturalWidth)")


def test_a_study_that_changed_after_it_was_read_is_not_approved(visitor, kit, tmp_path):
    address = visitor.post("/studies/read", study=str(write_study(tmp_path))).request.path
    write_study(tmp_path, train={"rounds": 9})
    assert "has changed since it was chosen" in words(visitor.post(f"{address}/approve", by="Ada"))
    assert not list_approvals(kit).approvals


def test_a_study_that_the_policy_refuses_says_why_and_has_no_button(visitor, kit, tmp_path):
    settings = yaml.safe_load((kit / SETTINGS).read_text()) | {"policy": {"studies": ["another"]}}
    (kit / SETTINGS).write_text(yaml.safe_dump(settings))
    study = write_study(tmp_path)
    said = words(visitor.post("/studies/read", study=str(study)))
    assert "cannot be approved here" in said and "Approve this study" not in said
    response = visitor.post("/studies/read", study=str(write_study(tmp_path, sites=["east", "west"])))
    assert "the study file Browse… sites: this kit is north's" in words(response)


def test_what_has_left_is_what_the_gate_logged(visitor, home, kit, output):
    log = [json.loads(line) for line in (output / "gate.jsonl").read_text().splitlines()]
    (found,) = read_activity(kit).runs
    assert found.state == "finished"
    assert sum(each.bytes for each in found.sent) == sum(entry["bytes"] for entry in log)
    statistics = sum(entry["kind"] == "statistics" for entry in log)
    assert f"Test results: {statistics} messages" in run("site", "status", kit)

    address, model = f"/studies/runs/{found.run}/models", next(output.rglob("models/**/*.safetensors"))
    assert visitor.post(address, model="used.json").status_code == 404
    assert "Ready for screening" in words(visitor.post(address, model=str(model.relative_to(found.folder))))
    assert [each.path for each in home.models()] == [model.resolve()]


def test_a_run_is_running_while_its_job_has_a_process(visitor, kit, output):
    append_to_log(output, "job-2", [{"run": "run-2", "kind": "curves", "bytes": 5}, {"refused": "a reason"}])
    as_flare_starts_it = [sys.executable, "-c", "input()", "-n", "job-2", "-c", "north"]
    with subprocess.Popen(as_flare_starts_it, stdin=subprocess.PIPE) as job:
        running = words(visitor.get("/studies/"))
        job.communicate(b"\n")
    assert "Running" in running and "Kept from leaving, 1 message: a reason" in running
    assert "Stopped" in words(visitor.get("/studies/"))


def test_the_budget_is_the_ledgers(visitor, kit, tmp_path):
    study = load_study(write_study(tmp_path))
    study = study.model_copy(update={"privacy": study.privacy.model_copy(update={"epsilon": 2.5})})
    set_up_ledger(settings := read_site_settings(kit / SETTINGS))
    ledger = Ledger(settings)
    ledger.open_run(study, "private")
    ledger.release(study, "private", "a question", lambda: [0.0])
    assert "Epsilon 2.5 is spent" in words(visitor.get("/studies/"))


def test_without_a_kit_every_page_says_how_to_get_one(home):
    visitor = Visitor(home)
    for response in (visitor.get("/studies/"), visitor.post("/studies/read", study="x")):
        assert "started without a kit" in words(response)
