"""`ocufed simulate` with FLARE's real simulator, and what happens when a part of it dies."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file

import ocufed
from hospitals import wait_for
from ocufed.federation.processes import is_alive, kill_all
from small_sites import marked_files, site_flags, write_study

pytestmark = pytest.mark.flare


@contextmanager
def simulating(study, sites, out, *flags):
    command = [
        sys.executable,
        "-u",
        "-m",
        "ocufed",
        "simulate",
        study,
        *site_flags(sites),
        "--out",
        out,
        *flags,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        root = psutil.Process(process.pid)
        try:
            yield process
        finally:
            kill_all([root])


def until_a_round(process):
    """The processes that run when the first round is shown."""
    assert any(", round " in line for line in process.stdout)
    return psutil.Process(process.pid).children(recursive=True)


def test_after_a_kill_a_lost_site_and_an_interrupt_it_resumes_to_the_same_weights(
    federation, two_sites, tmp_path, monkeypatch
):
    sites, run = {"north": two_sites["north"]}, tmp_path / "run"
    study = write_study(tmp_path, sites=["north"], arms={"a": {"strategy": "scaffold"}}, train={"rounds": 40})

    with simulating(study, sites, run) as process:
        children = until_a_round(process)
        process.kill()
        wait_for(lambda: not any(map(is_alive, children)), "the processes to end", 30)

    with simulating(study, sites, run, "--resume") as process:
        # As in a power cut, no process is left to tidy up.
        (temporary,) = {Path(child.environ()["TMPDIR"]) for child in until_a_round(process)}
    cut_short = [folder / ".x.1-1.partial" for folder in (run / "summaries", run / "sites/north")]
    for path in cut_short:
        path.touch()
    assert temporary.exists()

    with simulating(study, sites, run, "--resume") as process:
        children = until_a_round(process)
        assert not any(path.exists() for path in (temporary, *cut_short))
        (site,) = (child for child in children if child.ppid() != process.pid)
        site.kill()
        assert "site north ended unexpectedly" in process.communicate(timeout=60)[0]
        assert process.returncode == 1 and not any(map(is_alive, children))

    with simulating(study, sites, run, "--resume") as process:
        children = until_a_round(process)
        process.send_signal(signal.SIGINT)
        assert "--resume continues" in process.communicate(timeout=60)[0]
        assert process.returncode == 1 and not any(map(is_alive, children))
    assert not (run / "models").exists() and not (run / "report.html").exists()

    with pytest.raises(ocufed.OcufedError, match="seed was 0 and is now 1"):
        ocufed.simulate(study, sites, run, changes=["seed=1"], resume=True)
    with pytest.raises(ocufed.OcufedError, match="--min-cell was 5"):
        ocufed.simulate(study, sites, run, min_cell=2, resume=True)
    # The last leg starts its site as a machine with a GPU does.
    monkeypatch.setattr("ocufed.federation.simulator._start_method", lambda: "spawn")
    assert ocufed.simulate(ocufed.load_study(study), sites, run, resume=True) == run / "report.html"

    undisturbed = federation(sites)
    undisturbed.run(study)
    np.testing.assert_equal(
        load_file(run / "models/a/fold-0.safetensors"), undisturbed.weights()["server/a/fold-0"]
    )
    metrics = pd.read_csv(run / "metrics.csv")
    assert list(metrics)[:9] == ["arm", "model", "site", "fold", "metric", "value", "ci_low", "ci_high", "n"]
    assert set(metrics["metric"]) >= {"auc", "accuracy", "sensitivity", "specificity", "precision", "f1"}
    assert len(ocufed.read_results(str(run))) == len(metrics)
    assert not marked_files(run, but=run / "sites")


def test_a_site_that_raises_ends_the_run_with_its_name_and_cause(two_sites, tmp_path):
    study = write_study(tmp_path, sites=["north"], train={"optimizer": "sgd", "lr": 100, "weight_decay": 100})
    with simulating(study, {"north": two_sites["north"]}, tmp_path / "run") as process:
        said = process.communicate(timeout=240)[0]
    assert process.returncode == 1 and "Traceback" not in said
    assert "Site north failed: its loss or weights are not finite" in said
    assert not (tmp_path / "run/models").exists() and not (tmp_path / "run/report.html").exists()
