"""How far a federation trails pooling when it trains a whole network, on validation patients.

Give the three training sites. It needs a GPU, or hours. A figure is the mean of the sites' AUCs after the
last round, over the folds. A gap is pooled less federated, with a paired 95% interval by patient.
"""

import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from ocufed import load_study
from ocufed.cli import options
from ocufed.data.site import SiteData
from ocufed.evaluation.delong import area
from ocufed.evaluation.estimates import on_own_scale
from ocufed.recipe import TrainSettings
from ocufed.study.planner import plan_study
from ocufed.training.start import fresh_weights
from rounds import after_rounds, scores_of, solved_head

DINOV2 = ("model.name=dinov2_small", "train.lr=0.00001", "train.warmup_epochs=1")
CONVNEXT = ("model.name=convnext_tiny.fb_in22k", "train.lr=0.0001", "train.warmup_epochs=1")
# Changes to the three-hospital study, whether it starts from the exact head, and FedAdam's rates to try.
NETWORKS = {
    "resnet18": ((), False, (0.003, 0.01)),
    "resnet18, exact head": (("train.lr=0.0001",), True, ()),
    "convnext": (CONVNEXT, False, ()),
    "dinov2": (DINOV2, False, (0.0003,)),
    "dinov2, exact head": (DINOV2, True, ()),
}


def fine_tuned(study, rows, scored, exact_head, rounds):
    """Return the last round's scores of `scored`."""
    stage = plan_study(study).steps[0]
    weights = fresh_weights(study, stage, pretrained=True)
    if exact_head:
        with tempfile.TemporaryDirectory() as folder:
            places, fit = (
                dict.fromkeys(rows["site"], Path(folder)),
                TrainSettings(optimizer="lbfgs", rounds=200),
            )
            weights |= solved_head(study, stage.model, fit, weights, rows, places)[0]
    return scores_of(study, stage, after_rounds(study, stage, weights, rows, rounds=rounds), scored)


def validation_scores(folders, held, changes, exact_head, arm, rounds, fold):
    study = load_study("three-hospitals", [f"arms={{only: {arm}}}", "evaluation.folds=5", *changes])
    data = {site: SiteData(folders[site], study) for site in study.sites}
    train, validation = (
        pd.concat(each.split(fold, split).assign(site=site) for site, each in data.items())
        for split in ("train", "validation")
    )
    patient, names = pd.factorize(train["site"] + "/" + train["patient"])
    moved = (np.random.default_rng(fold).random(len(names)) < held)[patient]
    train, validation = train[~moved], pd.concat([validation, train[moved]])
    return validation.assign(fold=fold, score=fine_tuned(study, train, validation, exact_head, rounds))


def mean_area(scores):
    """With each patient's influence on it. A patient may validate in several folds."""
    values, influences = [], []
    for (site, _), own in scores.groupby(["site", "fold"]):
        patient, names = pd.factorize(site + "/" + own["patient"], sort=True)
        found = area(own["target"].to_numpy() == 1, own["score"].to_numpy(), patient)
        values.append(found.value)
        influences.append(pd.Series(found.influence, names))
    return np.mean(values), pd.concat(influences).groupby(level=0).sum() / len(values)


def difference(one, other):
    """Return one `mean_area` less another, with a paired 95% interval, as text."""
    gap = on_own_scale(float(one[0] - other[0]), float(np.square(one[1] - other[1]).sum()))
    ends = "" if gap.low is None else f"({gap.low:+.3f} to {gap.high:+.3f})"
    return f"{gap.value:+.3f} {ends}"


@click.command(help=__doc__)
@options.sites
@options.changes
@click.option("--only", multiple=True, type=click.Choice(list(NETWORKS)))
@click.option("--folds", default=5, type=click.IntRange(1, 5), show_default=True)
@click.option(
    "--held", default=0.0, show_default=True, help="The share of training patients that validate instead."
)
@click.option("--jobs", default=1, show_default=True, help="Processes that share the GPU, or the cores.")
def main(sites, changes, only, folds, held, jobs):
    runs = []
    for name in only or NETWORKS:
        own, exact_head, rates = NETWORKS[name]
        arms = {strategy: f"{{strategy: {strategy}}}" for strategy in ("pooled", "fedavg")}
        arms |= {f"fedadam {rate}": f"{{strategy: fedadam, server_lr: {rate}}}" for rate in rates}
        ways = {way: (arm, None) for way, arm in arms.items()}
        ways |= {"the head alone": (arms["pooled"], 0)} if exact_head else {}
        runs += [(name, way, (sites, held, [*own, *changes], exact_head, *ways[way])) for way in ways]
    results = Parallel(jobs, return_as="generator")(
        delayed(validation_scores)(*work, fold) for _, _, work in runs for fold in range(folds)
    )
    for name, way, _ in runs:
        auc, influence = mean_area(pd.concat(next(results) for _ in range(folds)))
        line = f"{name:22}{way:16}{auc:.3f}"
        if way == "pooled":
            pooled = auc, influence
        else:
            line += f"  gap {difference(pooled, (auc, influence))}"
        click.echo(line)


if __name__ == "__main__":
    main()
