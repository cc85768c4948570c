"""A changed server on loopback, and two sites.

`south` has the guard. `north` accepts code and was never set up, so it has none, and shows that each request
would have worked.
"""

import json
import shutil
import socket
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest
import yaml
from nvflare.fuel.f3.cellnet import net_agent
from nvflare.lighter.utils import load_private_key_file, sign_folders
from nvflare.private.fed.client.admin_commands import AdminCommands
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

from hospitals import ADMIN, ENVIRONMENT, PROJECT_FILE, Console, run, wait_for
from ocufed.federation.job import write_job
from ocufed.federation.kit.folder import RESOURCES, Kit
from ocufed.federation.kit.guard import FAILED, FOREIGN_JOB, REFUSED
from ocufed.federation.kit.setup import set_up_kit
from ocufed.federation.processes import kill_all
from ocufed.study.loading import read_study_file
from small_sites import MARKER, marked_files, write_study

pytestmark = [pytest.mark.flare, pytest.mark.xdist_group("network")]
SERVER = "localhost"
ASKED, ANSWERED = "asked.json", "answered.json"  # as in changed_server.py


class Project:
    def __init__(self, folder, sites):
        project = yaml.safe_load(PROJECT_FILE.with_name("poc.yml").read_text())
        server, *_, admin = project["participants"]
        clients = [{"name": s, "type": "client", "org": "a", "accept_code": s == "north"} for s in sites]
        project["participants"] = [server, *clients, admin]
        (folder / "project.yml").write_text(yaml.safe_dump(project))
        run("nvflare", "provision", "-p", "project.yml", cwd=folder)
        self.folder, self.kits = folder, folder / "workspace/poc/prod_00"

        for name, site in sites.items():
            kit = Kit.at(self.kits / name)
            (kit.local / f"ocufed-{name}.yaml").write_text(f"folder: {site}\npolicy: {{studies: any}}")
            (kit.folder / "results").mkdir()
            (kit.folder / "results/planted.txt").write_text(f"{MARKER} of {name}")
        assert not set_up_kit(self.kits / "south", sites["south"]).problems

        server = Kit.at(self.kits / SERVER)
        resources = server.read(RESOURCES)
        changed = {"id": "changed", "path": "changed_server.ChangedServer"}
        resources["components"].append(changed | {"args": {"wanted": "results/planted.txt"}})
        server.write(RESOURCES, resources)
        (server.local / "custom").mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("changed_server.py"), server.local / "custom")

    def start(self, name):
        environment = ENVIRONMENT | {"NVFLARE_DATUM_DIR": str(self.folder / f"files-at-{name}")}
        environment.pop("OMP_WAIT_POLICY", None)
        with (self.kits / name / "console.log").open("ab") as log:
            command = [self.kits / name / "startup/sub_start.sh", "--once"]
            return subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def log(self, name):
        return (self.kits / name / "console.log").read_text()

    def ask(self, target, channel, topic, **request):
        request |= {"target": target, "channel": channel, "topic": topic}
        (self.folder / ASKED).write_text(json.dumps(request))
        (self.folder / ASKED).rename(self.kits / SERVER / ASKED)
        answered = self.kits / SERVER / ANSWERED
        wait_for(answered.exists, f"an answer to {topic}", 60, pause=0.01)
        answer = json.loads(answered.read_text())
        answered.unlink()
        return answer

    def deploy(self, site, app, job, **meta):
        """Signed with the server's own key, which the project's root vouches for."""
        startup = self.kits / SERVER / "startup"
        sign_folders(app, load_private_key_file(startup / "server.key"), startup / "server.crt")
        headers = {"job_id": job, "app_name": "app_site", "job_meta": {"job_id": job} | meta}
        archive = shutil.make_archive(app, "zip", app)
        return self.ask(site, "admin", "train.deploy", archive=archive, headers=headers)["text"]


@pytest.fixture(scope="module")
def project(isolated, two_sites, tmp_path_factory):
    """With a job running at both sites."""
    project = Project(tmp_path_factory.mktemp("changed"), two_sites)
    write_job(read_study_file(write_study(project.folder)), project.folder / "job")
    project.processes = {name: project.start(name) for name in (SERVER, *two_sites)}
    try:
        wait_for(
            lambda: all("Successfully registered" in project.log(s) for s in two_sites), "the sites", 180
        )
        project.job = Console(project.kits / ADMIN).submit(project.folder / "job")
        wait_for(lambda: "Launched job" in project.log("south"), "the job's start", 60)
        wait_for(lambda: "task result sent" in project.log("north"), "north's first answer", 180)
        wait_for(lambda: "client runner started" in project.log("south"), "south's job", 240)
        yield project
    finally:
        kill_all(psutil.Process(each.pid) for each in project.processes.values())
        for each in project.processes.values():
            each.wait()


@pytest.fixture
def app(project, tmp_path):
    return shutil.copytree(project.folder / "job/app_site", tmp_path / "app")


def test_a_shell_command_without_the_header_that_asks_for_a_check_reads_no_file(project):
    north, south = (
        project.ask(site, "admin", "sys.shell", body="cat results/planted.txt")["text"]
        for site in ("north", "south")
    )
    assert f"{MARKER} of north" in north
    assert south == f"NVFLARE_ERROR: {REFUSED}"


def test_a_cookie_that_names_a_file_does_not_bring_it_back_past_the_gate(project):
    wait_for(lambda: "unlisted type" in project.log("south"), "south's refusal", 60)
    assert {path.read_text() for path in marked_files(project.folder / f"files-at-{SERVER}")} == {
        f"{MARKER} of north"
    }


def test_every_other_request_that_flare_would_answer_is_refused(project):
    needed = {"check_resource", "cancel_resource", "deploy", "start_job", "notify_job_status", "check_status"}
    admin = [topic for each in ClientRequestProcessors.request_processors for topic in each.get_topics()]
    job = f"south.{project.job}"
    requests = [("south", "admin", t) for t in admin if t.split(".")[1] not in needed | {"abort"}]
    commands = {each.get_command_name() for each in AdminCommands.commands} - {"abort"}
    requests += [(job, "client_command", topic) for topic in commands]
    network = [topic for name, topic in vars(net_agent).items() if name.startswith("_TOPIC_")]
    for target in ("south", job):
        requests += [(target, "_net_manager", topic) for topic in network]
        requests += [(target, "server_command", topic) for topic in ("get_task", "submit_update")]
        requests += [(target, "aux_communication", "__do_task__"), (target, "cellnet.channel", "bulk")]
        requests += [(target, "credential_manager", "key_exchange")]
    assert len(requests) > 70
    assert [each for each in requests if REFUSED not in project.ask(*each)["text"]] == []

    assert project.ask(f"north.{project.job}", "client_command", "show_errors")["code"] == "ok"
    assert project.job in project.ask("south", "admin", "train.check_status")["text"]


def test_a_request_is_refused_as_a_stream_too(project):
    north, south = (
        project.ask(site, "server_command", "get_task", stream=True) for site in ("north", "south")
    )
    assert (north["code"], south["code"]) == ("ok", "timeout")


def test_a_failure_is_told_in_fixed_words(project):
    job = str(uuid.uuid4())

    def start(site):
        headers = {"job_id": job, "job_meta": {"job_id": job}}
        return project.ask(site, "admin", "train.start_job", body={}, headers=headers)["text"]

    assert "exception" in start("north")
    assert start("south") == f"NVFLARE_ERROR: {FAILED}"


def test_a_site_connects_to_no_address_that_the_server_names(project):
    def calls(site):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            project.ask(
                site, "admin", "train.check_status", connect_to=f"tcp://127.0.0.1:{listener.getsockname()[1]}"
            )
            listener.settimeout(1)
            try:
                listener.accept()[0].close()
            except TimeoutError:
                return False
            return True

    assert (calls("north"), calls("south")) == (True, False)


def test_the_metadata_of_a_job_loosens_nothing_and_a_job_is_deployed_once(project, app):
    job = str(uuid.uuid4())
    meta = {"byoc": True, "scope": "other", "launcher_spec": {"default": {}}, "submitter_role": "lead"}
    assert project.deploy("south", app, job, **meta).startswith("deployed")
    kept = json.loads((project.kits / "south" / job / "meta.json").read_text())
    assert kept == {"job_id": job, "submitter_role": "lead"}
    assert FOREIGN_JOB in project.deploy("south", app, project.job)

    (app / "custom").mkdir()
    (app / "custom/sitecustomize.py").touch()
    job = str(uuid.uuid4())
    assert FOREIGN_JOB in project.deploy("south", app, job, **meta)
    assert not (project.kits / "south" / job).exists()


@pytest.mark.parametrize("name", [SERVER, "south"])
def test_a_job_process_lets_its_idle_threads_sleep_and_is_patient_with_a_slow_link(project, name):
    (job,) = psutil.Process(project.processes[name].pid).children()
    assert job.environ()["NVFLARE_STREAMING_RETRY_WAIT"] == "60"
    assert job.environ()["OMP_WAIT_POLICY"] == "PASSIVE"


def test_a_job_cannot_take_the_place_of_a_folder_of_the_kit(project, app):
    for name in ("results", "../north", "/"):
        assert REFUSED in project.deploy("south", app, name)
    assert (project.kits / "south/results/planted.txt").exists()
    project.deploy("north", app, "results")
    assert not (project.kits / "north/results/planted.txt").exists()
