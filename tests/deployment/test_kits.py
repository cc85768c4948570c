"""What provisioning writes, and a site's set-up, without starting anything."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from hospitals import PROJECT_FILE, SERVER, run
from ocufed import OcufedError, load_study
from ocufed.federation.kit.checks import check_kit
from ocufed.federation.kit.identity import Kit
from ocufed.federation.kit.settings import set_up
from ocufed.study.policy import Policy, read_site_settings
from ocufed.study.problems import Problem
from small_sites import write_study


@pytest.fixture(scope="module")
def provisioned(tmp_path_factory):
    folder, project = tmp_path_factory.mktemp("project"), yaml.safe_load(PROJECT_FILE.read_text())
    project["participants"][0]["default_host"] = "localhost"
    project["participants"] += [
        {"name": "north", "type": "client", "org": "a"},
        {"name": "open", "type": "client", "org": "a", "accept_code": True},
    ]
    (folder / "project.yml").write_text(yaml.safe_dump(project))
    run("nvflare", "provision", "-p", "project.yml", cwd=folder)
    return folder / "workspace/ocufed/prod_00"


@pytest.fixture
def kit(provisioned, tmp_path, monkeypatch):
    def no_server(*address):
        raise ConnectionRefusedError

    monkeypatch.setattr("socket.create_connection", no_server)
    return Kit.at(shutil.copytree(provisioned / "north", tmp_path / "unpacked here"))


def problems(kit, study=None):
    return " ".join(str(finding) for _, finding in check_kit(kit, study) if isinstance(finding, Problem))


def test_only_a_site_that_opts_in_accepts_code(provisioned):
    def rights(name):
        permissions = json.loads((provisioned / name / "local/authorization.json").read_text())["permissions"]
        return {role.get("byoc", "none") for role in permissions.values()}

    assert rights("idrid") == rights(SERVER) == {"none"} and "any" in rights("open")


def test_nothing_is_stored_under_tmp_and_no_log_streams(provisioned):
    server, site = ((provisioned / name / "local/resources.json").read_text() for name in (SERVER, "idrid"))
    assert "/tmp" not in server and "log_receiver" not in server
    assert "Streamer" not in site and json.loads(site)["allow_log_streaming"] is False


def test_set_up_changes_the_folder_and_keeps_the_policy(kit, two_sites):
    assert "ocufed site setup" in problems(kit)
    path = set_up(kit, two_sites["south"])
    assert read_site_settings(path).policy == Policy()
    path.write_text(path.read_text().replace("min_cell: 5", "min_cell: 11"))
    settings = read_site_settings(set_up(kit, two_sites["north"]))
    assert (settings.folder, settings.policy.min_cell) == (two_sites["north"], 11)
    assert settings.output == kit.folder / "results"


def test_check_lists_policy_safeguards_and_connection_at_once(kit, two_sites, tmp_path):
    path = set_up(kit, two_sites["north"])
    assert problems(kit).startswith("connection: localhost:8002 cannot be reached")
    path.write_text(path.read_text().replace("studies: any", "studies: [another]"))
    (kit.local / "privacy.json").write_text('{"scopes": [{"name": "open"}], "default_scope": "open"}')
    found = problems(kit, load_study(write_study(tmp_path)))
    assert (
        "'trial' is not listed" in found and "does not put the gate" in found and "cannot be reached" in found
    )


def test_a_slip_in_the_policy_is_an_error_and_never_a_default(kit, two_sites):
    path = set_up(kit, two_sites["north"])
    path.write_text(path.read_text().replace("min_cell: 5", "min_cells: 11"))
    with pytest.raises(OcufedError, match="Did you mean 'min_cell'"):
        read_site_settings(path)


def test_the_example_policy_is_valid():
    settings = read_site_settings(PROJECT_FILE.with_name("site-policy.yaml"))
    assert (settings.folder, settings.policy.min_cell) == (Path("/srv/ocufed/site"), 10)
