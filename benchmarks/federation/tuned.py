"""The speed, bytes and disk of `dr-tuned`'s recipe, each as a ratio in one run, on this machine's device.

Give the three training sites, and run it as run.py says. Ocufed alone also solves the exact head, describes
the tuned features, and writes a report. That counts in its whole command, and not in its rounds. The others
compute no features for a head: give --features from an earlier run, and Ocufed computes none either.
"""

from pathlib import Path

import click

from ocufed import load_study
from ocufed.actions.disk import disk_of
from ocufed.cli import options
from run import CONTENDERS, compare


@click.command(help=__doc__)
@options.sites
@options.changes
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
@click.option("--features", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--images", type=int, help="Use only so many images of each site.")
@click.option("--repeats", default=3, show_default=True)
@click.option(
    "--peer", "peers", multiple=True, type=click.Choice(["flare", "flower", "none"]), help="Both by default."
)
@click.option("--flower", type=click.Path(path_type=Path), default=".venv/flower", show_default=True)
def main(sites, changes, out, features, images, repeats, peers, flower):
    def medians(case, contenders):
        results = compare(
            sites, changes, out / case, case, images, repeats, contenders, False, flower, features
        )
        return results.groupby("contender").median()

    peers = [each for each in peers or ("flare", "flower") if each in CONTENDERS]
    whole, thin = medians("tuned", ["bare", *peers, "ocufed"]), medians("adapters", ["bare", "ocufed"])
    rows = {}
    for name, found in (("whole network", whole), ("adapters", thin)):
        ratios = found.loc["ocufed"] / found.loc["bare"]
        rows[f"A round to the bare loop's, {name}"] = ratios["round s"]
        rows["The same in processor time, " + name] = ratios["round, processor s"]
    for peer in peers:
        rows[f"The whole command, {peer}'s to Ocufed's"] = whole["total s"][peer] / whole["total s"]["ocufed"]
    rows["A round's bytes, adapters to whole network"] = (
        thin["sent MB"]["ocufed"] / whole["sent MB"]["ocufed"]
    )
    rows["GB of dr-best's model files, from its plan"] = disk_of(load_study("dr-best")).models / 1e9
    click.echo("\n" + "\n".join(f"{name:56}{value:.3f}" for name, value in rows.items()))


if __name__ == "__main__":
    main()
