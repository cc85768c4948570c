"""A bad night: a study on provisioned kits loses a site and then its server, and is resumed each time.

Its weights and metrics must equal those of an undisturbed simulation. Linux only; needs iproute2.

    scripts/offline.sh python scripts/deployment_drill.py STUDY --site NAME=SITE ... --out DIR
"""

import sys
from pathlib import Path

import click

from hospitals import SERVER, Hospitals, run, wait_for
from ocufed.cli import options
from ocufed.study.loading import load_study
from ocufed.study.plan import plan_study
from ocufed.study.records import find_run

PATIENCE = 3600


def bad_night(hospitals, study, changes, out, say=print):
    """Returns the folder from `download_job`, with its report."""
    console, settings = hospitals.console, load_study(study, changes)
    rounds = sum(phase.fit.rounds for phase in plan_study(settings).phases.values())
    victim = settings.sites[-1]

    def submit(name, *flags):
        run("ocufed", "job", study, "--out", out / name, *(f"--set={change}" for change in changes), *flags)
        job_id = console.submit(out / name)
        say(f"Submitted {job_id}")
        return job_id

    def kill_after(job_id, done, name):
        wait_for(lambda: hospitals.rounds_done(job_id) >= done, f"round {done}", PATIENCE, pause=0.02)
        hospitals.kill(name)
        say(f"Killed {name} after {hospitals.rounds_done(job_id)} of {rounds} rounds")
        hospitals.start(name)

    first = submit("job-1")
    kill_after(first, rounds // 4, victim)
    status = console.wait_for_end(first, PATIENCE)
    failure = hospitals.record(first)["failure"]
    say(f"{status}: {failure}")
    if victim not in (failure or ""):
        raise RuntimeError("The job did not name the site that it lost.")

    second = submit("job-2", "--resume", first)
    kill_after(second, max(rounds * 3 // 4, hospitals.rounds_done(first) + 1), SERVER)
    if hospitals.record(second)["finished"]:
        raise RuntimeError("The study ended before the server was killed. Give it more rounds.")
    console.wait_for_sites(len(hospitals.sites))
    say(console.wait_for_end(second, 60))

    third = submit("job-3", "--resume", second)
    say(status := console.wait_for_end(third, PATIENCE))
    download = console.download(third)
    say(run("ocufed", "report", download))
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


@click.command(help=__doc__)
@click.argument("study")
@options.sites
@options.changes
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
def main(study, sites, changes, out):
    with Hospitals(out / "project", sites) as hospitals:
        download = bad_night(hospitals, study, changes, out)
    flags = [*(f"--site={name}={folder}" for name, folder in sites.items()), *(f"--set={c}" for c in changes)]
    run("ocufed", "simulate", study, "--out", out / "simulation", *flags)
    if found := differences(download, hospitals.kits, out / "simulation"):
        sys.exit(f"The hospitals' run and the simulation differ in: {', '.join(found)}")
    print("The hospitals' weights and metrics equal the simulation's, bit for bit.")


if __name__ == "__main__":
    main()
