"""A provisioned project on one Linux machine, the server and each site in a network namespace of its own.

The caller must be in a network namespace of its own too: it holds the bridge, and the admin console.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from ocufed.actions.approval import approve_study, read_proposal
from ocufed.actions.options import StudyOptions
from ocufed.federation.processes import kill_all

PROVISIONING = Path(__file__).parents[1] / "provisioning"
PROJECT_FILE = PROVISIONING / "project.yml"
ADMIN = "lead@example.org"
SUBNET = "192.0.2"  # reserved for documentation, and here without a route to anywhere else
SERVER = f"{SUBNET}.2"  # there is no DNS here, so the server is named by its address
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=ENVIRONMENT, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_for(condition, what, seconds, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(pause)
    return found


def make_kits(folder, participants, **profile):
    """Make kits as the manual does, each participant with a key of its own, and return their folder.

    The study lead works in `folder/lead`, and gets only the requests. `profile` changes the project's.
    """

    def nvflare(place, *words):
        return run("env", f"HOME={place}", "nvflare", *words, cwd=place)

    def write(place, name, changes):
        place.mkdir(parents=True)
        (place / name).write_text(yaml.safe_dump(yaml.safe_load((PROVISIONING / name).read_text()) | changes))

    lead, kits = folder / "lead", folder / "kits"
    write(
        lead,
        "profile.yml",
        {"server": {"host": SERVER, "fed_learn_port": 8002, "admin_port": 8002}} | profile,
    )
    made = nvflare(lead, "cert", "init", "--profile", "profile.yml", "-o", "ca")
    fingerprint = re.search(r"SHA256:\S+", made)[0]
    kits.mkdir()
    for participant in participants:
        name = participant["name"]
        write(home := folder / "participants" / name, "participant.yml", {"participants": [participant]})
        nvflare(home, "cert", "request", "-p", "participant.yml", "--out", "request")
        request = shutil.copy(home / "request" / f"{name}.request.zip", lead)
        nvflare(lead, "cert", "approve", request, "-c", "ca", "--profile", "profile.yml")
        signed = shutil.copy(lead / f"{name}.signed.zip", home)
        nvflare(home, "package", signed, "--request-dir", "request", "--fingerprint", fingerprint)
        (home / "workspace" / "ocufed" / "prod_00" / name).rename(kits / name)
    return kits


class Console:
    """FLARE's admin console, as the study lead would type into it."""

    def __init__(self, kit):
        self.kit = kit

    def type(self, *lines):
        script = self.kit / "startup" / "fl_admin.sh"
        # A POC kit takes the user's name from its certificate.
        name = [ADMIN] * ("user_input" in script.with_name("fed_admin.json").read_text())
        return run(script, input="\n".join([*name, *lines, "bye", ""]), timeout=300)

    def wait_for_sites(self, count):
        said = f"Registered clients: {count}"
        wait_for(lambda: said in self._try("check_status server"), f"{count} sites", 180, pause=2)

    def _try(self, line):
        try:
            return self.type(line)
        except RuntimeError:
            return ""

    def submit(self, job):
        said = self.type(f'submit_job "{job}"')
        if not (found := re.search(r"Submitted job: (\S+)", said)):
            raise RuntimeError(said)
        return found[1]

    def status(self, job_id):
        return re.search(rf"{job_id}.*?\| *([A-Z][A-Z_:]+) *\|", self.type("list_jobs"))[1]

    def wait_for_end(self, job_id, seconds):
        def ended():
            return status if (status := self.status(job_id)).startswith("FINISHED") else None

        return wait_for(ended, f"the end of job {job_id}", seconds, pause=5)

    def download(self, job_id):
        self.type(f"download_job {job_id}")
        return self.kit / "transfer" / job_id


class Hospitals:
    def __init__(self, folder, sites, lines=None):
        """`sites` maps names to site folders, and `lines` some of them to a `ThinLine`."""
        self.sites, self._lines = sites, lines or {}
        participants = [
            {"name": SERVER, "type": "server", "org": "coordinator"},
            {"name": ADMIN, "type": "admin", "org": "coordinator", "role": "lead"},
            *({"name": site, "type": "client", "org": "hospital"} for site in sites),
        ]
        self.kits = make_kits(folder.resolve(), participants)
        self.console = Console(self.kits / ADMIN)
        self._hosts, self._running = {}, {}

    def __enter__(self):
        if set(psutil.net_if_addrs()) != {"lo"}:
            raise RuntimeError("Run this in a network namespace that has loopback alone.")
        try:
            run("ip", "link", "add", "switch", "up", "type", "bridge")
            run("ip", "address", "add", f"{SUBNET}.1/24", "dev", "switch")
            for name in (SERVER, *self.sites):
                self._add_host(name)
            for name, folder in self.sites.items():
                run("ocufed", "site", "setup", self.kits / name, folder)
            for name in self._hosts:
                self.start(name)
            self.console.wait_for_sites(len(self.sites))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for name in list(self._running):
            self.kill(name)
        for holder in self._hosts.values():
            holder.kill()
            holder.wait()
        run("ip", "link", "delete", "switch")

    def _add_host(self, name):
        holder = subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; exec cat"], stdin=-1, stdout=-1)
        holder.stdout.readline()
        self._hosts[name] = holder
        cable = f"cable{holder.pid}"
        if name in self._lines:
            self._lines[name].lay(cable, self.on(name), holder.pid)
        else:
            run("ip", "link", "add", cable, "type", "veth", "peer", "eth0", "netns", holder.pid)
        run("ip", "link", "set", cable, "master", "switch", "up")
        address = f"{SUBNET}.{len(self._hosts) + 1}/24"
        run(
            *self.on(name),
            "ip",
            "-batch",
            "-",
            input=f"link set lo up\nlink set eth0 up\naddress add {address} dev eth0\n",
        )

    def on(self, name):
        """The start of a command that runs on that host."""
        return ["nsenter", "--target", str(self._hosts[name].pid), "--net"]

    def start(self, name, kit=None):
        kit = kit or self.kits / name
        with (kit / "console.log").open("ab") as log:
            command = [*self.on(name), kit / "startup" / "sub_start.sh", "--once"]
            self._running[name] = subprocess.Popen(command, stdout=log, stderr=log, env=ENVIRONMENT)

    def kill(self, name):
        """As a power cut would."""
        process = self._running.pop(name)
        if process.poll() is None:
            kill_all([psutil.Process(process.pid)])
        process.wait()

    def submit(self, job):
        """Have the job's sites approve it, submit it, and return its id."""
        proposal = read_proposal(StudyOptions(job))
        for name in proposal.study.all_sites:
            approve_study(self.kits / name, proposal)
        return self.console.submit(job)

    def set_link(self, name, state):
        run("ip", "link", "set", f"cable{self._hosts[name].pid}", state)

    def record(self, job_id):
        """The server's record of the run that this job works on; empty before it begins."""
        try:
            run_id = (self.kits / SERVER / "runs" / f"{job_id}.run").read_text()
            return json.loads((self.kits / SERVER / "runs" / run_id / "summaries" / "run.json").read_text())
        except FileNotFoundError:
            return {}

    def rounds_done(self, job_id):
        return sum(len(stage["rounds"]) for stage in self.record(job_id).get("stages", {}).values())
