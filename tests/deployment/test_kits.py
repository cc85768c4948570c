"""What provisioning writes, and a site's set-up, without starting anything."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from click.testing import CliRunner
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key
from nvflare.lighter.prov_utils import prepare_builders
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner

from hospitals import PROJECT_FILE, run
from in_process import Federation
from ocufed import OcufedError, load_study
from ocufed.actions.approval import approve_study
from ocufed.cli.main import main
from ocufed.federation.kit import checks
from ocufed.federation.kit.checks import Finding, check_kit
from ocufed.federation.kit.folder import GUARD, RESOURCES, Kit
from ocufed.federation.kit.peers import peer_line
from ocufed.federation.kit.poc import run_poc
from ocufed.federation.kit.setup import set_up_kit
from ocufed.release.ledger import Ledger
from ocufed.study.policy import Policy, read_site_settings
from ocufed.study.proposal import Proposal
from small_sites import write_study

SERVER = "server.example.org"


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
    monkeypatch.setattr(checks, "PCI_DEVICES", tmp_path / "pci")
    return Kit.at(shutil.copytree(provisioned / "north", tmp_path / "unpacked"))


def problems(kit, study=None):
    return " ".join(map(str, check_kit(kit.folder, study).problems))


def set_up(kit, site):
    result = set_up_kit(kit.folder, site)
    assert result.settings_file, result.problems
    return result.settings_file


def files_of(kit):
    return {path: path.read_bytes() for path in kit.local.iterdir() if path.is_file()}


def remove_guard(kit):
    built = kit.read(RESOURCES)
    kit.write(RESOURCES, built | {"components": [each for each in built["components"] if each != GUARD]})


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
    assert read_site_settings(path).policy == Policy(secure_aggregation=True)
    path.write_text(path.read_text().replace("min_cell: 5", "min_cell: 11"))
    settings = read_site_settings(set_up(kit, two_sites["north"]))
    assert (settings.folder, settings.policy.min_cell) == (two_sites["north"], 11)
    assert settings.output == kit.folder / "results"


def test_check_lists_policy_safeguards_and_connection_at_once(kit, two_sites, tmp_path):
    path = set_up(kit, two_sites["north"])
    assert problems(kit).startswith("connection: localhost:8002 cannot be reached")
    path.write_text(path.read_text().replace("studies: approved", "studies: [another]"))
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


def test_a_kit_without_the_guard_is_refused_and_left_as_it_is(kit, two_sites):
    set_up(kit, two_sites["north"])
    built = kit.read(RESOURCES)
    remove_guard(kit)
    before = files_of(kit)
    for command in (["setup", str(kit.folder), str(two_sites["south"])], ["check", str(kit.folder)]):
        result = CliRunner().invoke(main, ["site", *command])
        assert result.exit_code == 1
        assert "resources.json lacks the guard" in result.output and "newly provisioned" in result.output
    assert files_of(kit) == before

    kit.write(RESOURCES, built)
    assert "safeguards" not in problems(kit).replace(str(kit.folder), "")


def test_a_kit_without_the_guard_runs_no_study(kit, two_sites, tmp_path):
    federation = Federation(tmp_path / "kits", two_sites)
    remove_guard(kit)
    for name in ("resources.json", "authorization.json", "privacy.json"):
        shutil.copy(kit.local / name, federation.folder / "north/local")
    record = federation.run(write_study(tmp_path))
    assert "north" in record.failure and "lacks the guard" in record.failure
    assert "north" not in record.sites


def test_check_names_what_a_servers_kit_lacks(provisioned, tmp_path):
    kit = Kit.at(shutil.copytree(provisioned / SERVER, tmp_path / "server"))
    assert check_kit(kit.folder).ready
    path = kit.local / RESOURCES
    path.write_text(path.read_text().replace("JobReaper", "Other").replace("federation.server.", "other."))
    assert "lacks Ocufed's JobReaper" in problems(kit) and "in its class_allow_list" in problems(kit)


def test_the_tasks_print_nothing_and_return_their_problems(kit, provisioned, two_sites, tmp_path, capsys):
    for folder, site, cause in (
        (tmp_path, two_sites["north"], "is no kit"),
        (provisioned / SERVER, two_sites["north"], "the server's kit"),
        (kit.folder, tmp_path / "nowhere", "nowhere"),
    ):
        result = set_up_kit(folder, site)
        assert result.settings_file is None and [cause in each.text for each in result.problems] == [True]
    assert not check_kit(tmp_path).ready

    set_up(kit, two_sites["north"])
    told = []
    result = check_kit(kit.folder, progress=told.append)
    assert (result.name, result.ready) == ("north", False) and told == result.findings != []
    assert capsys.readouterr() == ("", "")


def test_a_kit_that_takes_code_starts_without_ocufed_until_it_is_set_up(provisioned, two_sites, tmp_path):
    kit = Kit.at(shutil.copytree(provisioned / "open", tmp_path / "open"))
    assert all(each["path"].startswith("nvflare.") for each in kit.read(RESOURCES)["components"])
    assert "the guard is off" in " ".join(str(each) for each in checks._safeguards(kit, None))
    for _ in range(2):
        set_up(kit, two_sites["north"])
    assert kit.read(RESOURCES)["components"].count(GUARD) == 1


def test_check_reads_the_folder_that_the_kit_holds_for_the_study(kit, two_sites, tmp_path):
    path = set_up(kit, two_sites["north"])
    path.write_text(f"{path.read_text()}folders: {{trial: {two_sites['south']}}}")
    findings = {
        each.topic: each.text for each in check_kit(kit.folder, load_study(write_study(tmp_path))).findings
    }
    assert findings["data"].endswith(f"patients in {two_sites['south']}")


@pytest.mark.parametrize("name", ["my kit", "it's", "kit#2"])
def test_a_path_that_flare_would_split_is_named_beforehand(kit, two_sites, tmp_path, monkeypatch, name):
    assert f"cannot run jobs from {tmp_path / name}. Choose a folder" in problems(
        Kit.at(shutil.copytree(kit.folder, tmp_path / name))
    )
    with pytest.raises(OcufedError, match="Choose a folder"):
        run_poc(two_sites, tmp_path / name / "poc", 8002, print)
    monkeypatch.setattr(sys, "executable", f"/{name}/bin/python")
    assert "Make Python's environment anew" in problems(kit)


@pytest.mark.parametrize(
    ("vendor", "kind", "cuda", "visible", "said"),
    [
        ("0x10de", "0x030200", "13.0", "0", "no driver for CUDA 13.0"),
        ("0x10de", "0x030000", None, "0", "built without CUDA"),
        ("0x10de", "0x030000", "13.0", "", "CUDA_VISIBLE_DEVICES hides the card"),
        ("0x10de", "0x020000", "13.0", "0", None),
        ("0x8086", "0x030000", "13.0", "0", None),
    ],
)
def test_check_says_why_a_card_is_not_used(kit, tmp_path, monkeypatch, vendor, kind, cuda, visible, said):
    (card := tmp_path / "pci/0000:01:00.0").mkdir(parents=True)
    (card / "vendor").write_text(f"{vendor}\n")
    (card / "class").write_text(f"{kind}\n")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    warnings = [problem for problem in check_kit(kit.folder).problems if problem.where == "device"]
    assert [(said in each.text, each.warning) for each in warnings] == [(True, True)] * bool(said)


def test_check_runs_a_kernel(kit, monkeypatch):
    def too_old(*tensors):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice.")

    monkeypatch.setattr(torch, "conv2d", too_old)
    assert "no kernel image is available for execution on the device). Install a build" in problems(kit)


def test_site_check_shows_the_privacy_spent_and_refuses_to_overspend(kit, two_sites, tmp_path):
    path = set_up(kit, two_sites["north"])
    path.write_text(path.read_text().replace("total_epsilon:", "total_epsilon: 5"))
    study = load_study(
        write_study(tmp_path, privacy={"epsilon": 3}, arms={"a": {"strategy": "linear_probe"}})
    )
    assert "total_epsilon" not in problems(kit, study)
    ledger = Ledger(read_site_settings(path))
    ledger.open_run(study, "first")
    ledger.release(study, "first", "a question", lambda: [0.5])
    set_up(kit, two_sites["south"])
    assert Finding("privacy", "epsilon 3 spent of 5, with delta 1e-06") in check_kit(kit.folder).findings
    assert "3 of policy.total_epsilon 5 is spent" in problems(kit, study)


def test_the_ledger_lies_outside_the_kit_and_setup_does_not_replace_a_lost_one(kit, two_sites, tmp_path):
    ledger = Ledger(read_site_settings(set_up(kit, two_sites["north"])))
    assert ledger.path == tmp_path / "ocufed-north-ledger/privacy-ledger.sqlite"
    study = load_study("dr-private")
    ledger.open_run(study, "first")
    ledger.release(study, "first", "a question", lambda: [0.5])
    ledger.path.unlink()
    assert "is missing" in problems(kit)
    assert "--rebuild-ledger" in set_up_kit(kit.folder, two_sites["north"]).problems[0].text
    assert set_up_kit(kit.folder, two_sites["north"], rebuild_ledger=True).ledger == ledger.path
    assert [charge.epsilon for charge in ledger.charges()] == [3]

    kit.settings_file.write_text(kit.settings_file.read_text() + "ledger: ../results\n")
    assert "inside the kit" in set_up_kit(kit.folder, two_sites["north"]).problems[0].text


def test_a_sites_key_is_approved_by_the_line_that_it_prints(kit):
    key = load_pem_private_key(kit.startup("client.key").read_bytes(), None).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest()
    assert Policy(peers=yaml.safe_load(peer_line(kit.folder))).peers == {"north": f"SHA256:{digest}"}


def test_a_new_kit_waits_for_an_approval_and_check_says_so(kit, provisioned, two_sites, tmp_path):
    path, study = set_up(kit, two_sites["north"]), load_study(write_study(tmp_path))
    for text in (path.read_text(), f"folder: {two_sites['north']}"):
        path.write_text(text)
        assert "has not been approved here. Run `ocufed site approve" in problems(kit, study)
    approve_study(kit.folder, Proposal.of(study))
    assert "approve" not in problems(kit, study)
    assert "studies: any" in (provisioned / "open/local/ocufed-open.yaml").read_text()


def test_a_kit_without_mutual_tls_is_neither_built_nor_ready(kit, tmp_path):
    config = kit.startup("fed_client.json")
    config.write_text(config.read_text().replace('"mtls"', '"clear"'))
    assert "does not use mutual TLS" in problems(kit)

    project = yaml.safe_load(PROJECT_FILE.read_text()) | {"connection_security": "tls"}
    provisioner = Provisioner(str(tmp_path / "workspace"), prepare_builders(project))
    context = provisioner.provision(prepare_project(project))
    assert "needs mutual TLS" in str(context.get_errors())
    assert not list(tmp_path.glob("workspace/*/prod_*"))


def test_set_up_warns_of_a_kit_that_was_packaged_without_the_builder(kit, two_sites):
    for name in ("resources.json", "authorization.json", "privacy.json"):
        (kit.local / name).unlink()
    (warning,) = set_up_kit(kit.folder, two_sites["north"]).problems
    assert "runs any code that the server sends" in warning.text and warning.text in problems(kit)
