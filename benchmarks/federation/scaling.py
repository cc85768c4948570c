"""How a simulation's time and memory grow with rounds, folds, sites and images.

Give one prepared site. Each line compares two runs of FedAvg on ResNet-18, or two moments of one.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import click
import pandas as pd
import psutil

from measure import measure
from ocufed.cli import options
from site_data_prep.tables import read_csv, write_csv

STUDY = "{name: scaling, task: {images: fundus}, sites: [], arms: {fedavg: {strategy: fedavg}}}"


def make_sites(source, sites, images, out):
    """Sites with so many images in all. Where the source has fewer, they repeat, each as a new patient."""
    manifest = read_csv(source / "manifest.csv")
    rows = manifest.sample(images, replace=images > len(manifest), random_state=0).reset_index(drop=True)
    folders = {f"site-{number}": out / f"site-{number}" for number in range(sites)}
    for number, folder in enumerate(folders.values()):
        folder.mkdir(parents=True)
        (folder / "site.json").symlink_to(source / "site.json")
        part = rows[number::sites]
        for index, image in part["image"].items():
            (folder / f"{index}{Path(image).suffix}").symlink_to(source / image)
        names = [f"{index}{Path(image).suffix}" for index, image in part["image"].items()]
        write_csv(folder / "manifest.csv", part.assign(image=names, patient=names))
    return folders


def by_role():
    """The command starts the server, and the server the sites."""
    with suppress(psutil.Error):
        servers = [server for command in psutil.Process().children() for server in command.children()]
        sites = [site for server in servers for site in server.children()]
        return [("server", each) for each in servers] + [("site", each) for each in sites]
    return []


def simulate(source, sites, images, out, changes):
    """Its usage, and the largest resident memory of a site and of the server after each count of rounds."""
    folders, samples = make_sites(source, sites, images, out), []
    (out / "study.yaml").write_text(STUDY)
    record = out / "run/summaries/run.json"

    listed = {"at": 0, "processes": []}

    def watch():
        stages = json.loads(record.read_bytes())["stages"].values() if record.exists() else []
        done = sum(len(stage["rounds"]) for stage in stages)
        if done != listed["at"]:
            # Listing reads every process of the machine, which is too slow to do four times a second.
            listed.update(at=done, processes=by_role())
        for role, process in listed["processes"]:
            with suppress(psutil.Error):
                samples.append({"rounds": done, "role": role, "GB": process.memory_info().rss / 1e9})

    command = [sys.executable, "-m", "ocufed", "simulate", "study.yaml", "--out", "run"]
    command += [f"--site={name}={folder}" for name, folder in folders.items()]
    command += [f"--set={change}" for change in (f"sites=[{', '.join(folders)}]", *changes)]
    usage = measure(command, os.environ, out / "log", watch)
    return usage, pd.DataFrame(samples).groupby(["role", "rounds"])["GB"].max()


def compare(what, small, large):
    click.echo(f"{what:48}{small:9.2f}{large:9.2f}{large / small:8.2f}x")


def rounds(source, out, changes):
    _, memory = simulate(source, 2, 48, out, ["model.size=32", "train.rounds=52", *changes])
    for role in ("site", "server"):
        compare(
            f"GB of a {role}, rounds 4-6 and 49-51",
            memory[role].loc[3:5].max(),
            memory[role].loc[48:50].max(),
        )


def folds(source, out, changes):
    arms = "arms={a: {strategy: fedavg}, b: {strategy: fedprox}}"
    _, memory = simulate(
        source, 2, 64, out, ["model.size=32", "train.rounds=2", "evaluation.folds=5", arms, *changes]
    )
    compare(
        "GB of a site, fold 2 and the last arm's fold 5",
        memory["site"].loc[2:3].max(),
        memory["site"].loc[18:19].max(),
    )


def sites(source, out, changes):
    (few, at_few), (many, at_many) = (
        simulate(source, n, 2400, out / str(n), ["train.rounds=3", *changes]) for n in (3, 10)
    )
    compare("Seconds, 3 and 10 sites", few.seconds, many.seconds)
    compare("GB in all, 3 and 10 sites", few.peak_bytes / 1e9, many.peak_bytes / 1e9)
    compare("GB of the server, 3 and 10 sites", at_few["server"].max(), at_many["server"].max())


def images(source, out, changes):
    changes = ["model.size=32", "train.rounds=1", "train.batch_size=64", "compute.cache_mb=16", *changes]
    (few, at_few), (many, at_many) = (simulate(source, 3, n, out / str(n), changes) for n in (3500, 35000))
    compare("Seconds, 3,500 and 35,000 images", few.seconds, many.seconds)
    compare("GB of a site, 3,500 and 35,000 images", at_few["site"].max(), at_many["site"].max())


MEASURES = {each.__name__: each for each in (rounds, folds, sites, images)}


@click.command(help=__doc__)
@click.argument("site", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
@click.option("--only", multiple=True, type=click.Choice(list(MEASURES)))
@options.changes
def main(site, out, only, changes):
    for name in only or MEASURES:
        MEASURES[name](site, out / name, changes)


if __name__ == "__main__":
    main()
