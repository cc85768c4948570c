"""Bytes and validation AUC of FedAvg with and without compression, beside the spread between seeds.

    python benchmarks/compression.py --site idrid=SITE --site rahim=SITE --site odir=SITE

Jobs run without FLARE's network. The AUC is over the sites' gathered validation images.
"""

import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from ocufed.cli import options
from ocufed.federation.shareables import read_answer, read_tensors
from ocufed.study.loading import WITHOUT_MASKS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from in_process import Federation

INT8 = "federation.compression=int8"
WAYS = {"none": [WITHOUT_MASKS], "int8": [INT8, WITHOUT_MASKS], "int8, masked": [INT8]}
ONE_ARM = ["external=[]", "share_local_models=false", "arms.fedavg.personalize=null"]
ONE_ARM += [f"arms.{arm}=null" for arm in ("local", "pooled", "fedprox", "scaffold")]


def measure(sites, changes):
    """The validation AUC, and the tensors' bytes in the second round."""
    sent = Counter()

    def counting(way, read):
        def hook(site, task, config, data):
            if (task, config.round) == ("train", 2):
                sent[way] += sum(array.nbytes for arrays in read(data).values() for array in arrays.values())
            hospitals.answers.clear()

        return hook

    with tempfile.TemporaryDirectory() as folder:
        hospitals = Federation(Path(folder), sites)
        hospitals.before = counting("down", read_tensors)
        hospitals.outside = counting("up", lambda answer: read_answer(answer).tensors)
        record = hospitals.run("three-hospitals", *ONE_ARM, f"sites=[{', '.join(sites)}]", *changes)
        if record.failure:
            sys.exit(record.failure)
        files = (hospitals.output(site) / "scores/fedavg/global-fold-0.csv" for site in sites)
        scores = pd.concat(map(pd.read_csv, files)).query("split == 'validation'")
    clipped = sum(stage.clipped for stage in record.stages.values())
    return {"auc": roc_auc_score(scores["target"], scores["p_1"]), "clipped": clipped, **sent}


@click.command(help=__doc__)
@options.sites
@options.changes
@click.option("--only", multiple=True, type=click.Choice(list(WAYS)[1:]), help="Beside none.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--jobs", default=1, show_default=True, help="Processes that share the GPU, or the cores.")
def main(sites, changes, only, seeds, jobs):
    rows, runs = [], list(product(range(seeds), ["none", *only] if only else WAYS))
    results = Parallel(jobs, return_as="generator")(
        delayed(measure)(sites, [*changes, *WAYS[way], f"seed={seed}"]) for seed, way in runs
    )
    for (seed, way), found in zip(runs, results, strict=True):
        rows.append({"way": way, "seed": seed, **found})
        print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    sent = table.groupby("way")[["down", "up"]].max()
    aucs = table.pivot(index="way", columns="seed", values="auc")
    aucs = aucs.assign(mean=np.mean(aucs, axis=1), sd=aucs.std(axis=1))
    print(pd.concat([sent / sent.loc["none"], aucs], axis=1).round(3))


if __name__ == "__main__":
    main()
