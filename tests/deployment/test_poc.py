"""FLARE's POC mode: ours, and stock kits that have never heard of Ocufed."""

import os
import signal
import site
import subprocess
import sys
import venv

import psutil
import pytest
import yaml

import ocufed
from hospitals import ADMIN, PROJECT_FILE, Console, wait_for
from ocufed.federation.job import write_job
from ocufed.federation.processes import is_alive, kill_all
from ocufed.study.loading import read_study_file
from small_sites import site_flags, write_study

pytestmark = [pytest.mark.flare, pytest.mark.xdist_group("network"), pytest.mark.usefixtures("isolated")]


def test_poc_listens_on_loopback_and_stops_cleanly(two_sites, tmp_path):
    command = [sys.executable, "-m", "ocufed", "poc", *site_flags(two_sites), "--out", tmp_path / "poc"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        root = psutil.Process(process.pid)
        try:
            printed = next(line for line in process.stdout if "another terminal" in line).partition(": ")[2]
            assert any("Ctrl-C" in line for line in process.stdout)
            Console(tmp_path / "poc/poc/prod_00" / ADMIN).wait_for_sites(2)
            new_terminal = {"env": {"PATH": os.defpath}, "shell": True, "text": True, "timeout": 120}
            said = subprocess.check_output(printed, input="check_status client\nbye\n", **new_terminal)
            assert said.count("No Jobs") == 2
            children = root.children(recursive=True)
            listening = [
                c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"
            ]
            assert set(listening) == {"127.0.0.1"}
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0 and not any(map(is_alive, children))
        finally:
            kill_all([root])


def test_a_job_with_code_runs_on_stock_kits_without_ocufed(two_sites, tmp_path):
    # Named in a .pth file, our packages' folder lends its libraries, and not the editable Ocufed.
    venv.create(tmp_path / "stock", symlinks=True)
    (packages,) = (tmp_path / "stock").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PATH": f"{tmp_path / 'stock/bin'}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "NVFLARE_POC_WORKSPACE": str(tmp_path / "poc"),
        "NVFL_JOB_STORE_ROOT": str(tmp_path / "store"),
    }
    (tmp_path / "store").mkdir()
    stock = {"env": environment, "cwd": tmp_path, "stdout": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    assert subprocess.run(["python3", "-c", "import ocufed"], **stock).returncode

    project = yaml.safe_load(PROJECT_FILE.with_name("poc.yml").read_text())
    server, *_, admin = project["participants"]
    project["participants"] = [server, {"name": "north", "type": "client", "org": "poc"}, admin]
    project["builders"] = [each for each in project["builders"] if each["path"].startswith("nvflare")]
    (tmp_path / "stock.yml").write_text(yaml.safe_dump(project))
    subprocess.run(["python3", "-m", "nvflare.cli", "poc", "prepare", "-i", "stock.yml"], check=True, **stock)
    kits = tmp_path / "poc/poc/prod_00"
    (kits / "north/local/ocufed-north.yaml").write_text(f"folder: {two_sites['north']}")

    write_job(read_study_file(write_study(tmp_path, sites=["north"])), tmp_path / "my job", with_code=True)
    started = [
        subprocess.Popen([kits / name / "startup/sub_start.sh", "--once"], **stock)
        for name in ("localhost", "north")
    ]
    try:
        console = Console(kits / ADMIN)
        console.wait_for_sites(1)
        job_id = console.submit(tmp_path / "my job")
        wait_for(lambda: list(kits.glob("localhost/runs/*/models")), "the models", 240)
        assert console.wait_for_end(job_id, 120) == "FINISHED:COMPLETED"
        assert "auc" in set(ocufed.read_results(console.download(job_id))["metric"])
    finally:
        kill_all(psutil.Process(each.pid) for each in started)
        for each in started:
            each.wait()
