"""A bad night: a study on provisioned kits loses a site and then its server, and is resumed each time.

Its weights and metrics must equal those of an undisturbed simulation. Linux only; needs iproute2.

    scripts/offline.sh python scripts/deployment_drill.py STUDY --site NAME=SITE ... --out DIR
"""

import sys
from pathlib import Path

import click

from hospitals import SERVER, Hospitals, run, wait_for
from ocufed.cli import options
from ocufed.stored.runs import find_run
from ocufed.study.loading import load_study
from ocufed.study.planner import plan_study

PATIENCE = 3600


def submit(hospitals, study, changes, job, *flags):
    run("ocufed", "job", study, "--out", job, *(f"--set={change}" for change in changes), *flags)
    print(f"Submitted {(job_id := hospitals.submit(job))}")
    return job_id


def bad_night(hospitals, study, changes, out):
    """Returns the folder from `download_job`, with its report."""
    console, settings = hospitals.console, load_study(study, changes)
    rounds = sum(stage.fit.rounds for stage in plan_study(settings).stages.values())
    victim = settings.sites[-1]

    def kill_after(job_id, done, name):
        wait_for(lambda: hospitals.rounds_done(job_id) >= done, f"round {done}", PATIENCE, pause=0.02)
        hospitals.kill(name)
        print(f"Killed {name} after {hospitals.rounds_done(job_id)} of {rounds} rounds")
        hospitals.start(name)

    first = submit(hospitals, study, changes, out / "job-1")
    kill_after(first, rounds // 4, victim)
    status = console.wait_for_end(first, PATIENCE)
    failure = hospitals.record(first)["failure"]
    print(f"{status}: {failure}")
    if victim not in (failure or ""):
        raise RuntimeError("The job did not name the site that it lost.")

    second = submit(hospitals, study, changes, out / "job-2", "--resume", first)
    kill_after(second, max(rounds * 3 // 4, hospitals.rounds_done(first) + 1), SERVER)
    if hospitals.record(second)["finished"]:
        raise RuntimeError("The study ended before the server was killed. Give it more rounds.")
    console.wait_for_sites(len(hospitals.sites))
    print(console.wait_for_end(second, 60))

    third = submit(hospitals, study, changes, out / "job-3", "--resume", second)
    print(status := console.wait_for_end(third, PATIENCE))
    download = console.download(third)
    print(run("ocufed", "report", download))
    return download


def differences(download, kits, simulation):
    """The tables and model files, at the server and at each site, that are not the simulation's."""
    server = find_run(download)
    pairs = [(server / path.relative_to(simulation), path) for path in simulation.glob("models/*/fold-*")]
    for site in (simulation / "sites").iterdir():
        (kept,) = (kits / site.name / "results").glob("*/models")
        pairs += [(kept / path.relative_to(site / "models"), path) for path in site.glob("models/*/*")]
    pairs.append((server / "metrics.csv", simulation / "metrics.csv"))
    print(f"Compared {len(pairs) - 1} model files and metrics.csv")
    return [str(ours) for ours, theirs in pairs if ours.read_bytes() != theirs.read_bytes()]


def compare_with_simulation(download, hospitals, study, changes, out):
    flags = [f"--site={name}={folder}" for name, folder in hospitals.sites.items()]
    run("ocufed", "simulate", study, "--out", out / "simulation", *flags, *(f"--set={c}" for c in changes))
    if found := differences(download, hospitals.kits, out / "simulation"):
        sys.exit(f"The hospitals' run and the simulation differ in: {', '.join(found)}")
    print("The hospitals' weights and metrics equal the simulation's, bit for bit.")


@click.command(help=__doc__)
@click.argument("study")
@options.sites
@options.changes
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
def main(study, sites, changes, out):
    with Hospitals(out / "project", sites) as hospitals:
        download = bad_night(hospitals, study, changes, out)
    compare_with_simulation(download, hospitals, study, changes, out)


if __name__ == "__main__":
    main()
