"""What adapting gains at a hospital that a model never saw, by the number of its labelled patients.

Give the three training sites, and the --features folder of a run of dr-fast, to reuse its cache.
Each site is left out of dr-fast's head in turn. Patients are drawn from it, and its others are the test.
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from ocufed.cli import options
from ocufed.inference.adaptation import mean_log_odds
from ocufed.inference.refitting import Labels, Refitter, logits_of, probabilities_of, threshold_for
from recipes import Recipe

PATIENTS = (25, 50, 100, 200)
TARGET = 0.9


def as_heads(model):
    head = model[1]
    return np.column_stack([head["head.weight"], head["head.bias"]])[None].astype(float)


class Site:
    """Some sites' images, as `ocufed adapt` holds them."""

    def __init__(self, recipe, names):
        self.rows = pd.concat(recipe.data[name].rows.assign(site=name) for name in names)
        self.features = recipe.cache.of(self.rows)[None]
        patient = pd.factorize(self.rows["site"] + "/" + self.rows["patient"])[0]
        self.labels = Labels(self.rows["target"].to_numpy(), patient, recipe.classes.positive)

    def scores(self, heads):
        return self.labels.score(probabilities_of(logits_of(heads, self.features)))


def shared_model(recipe, training):
    """The heads, and their threshold from out-of-fold scores."""
    unseen = np.empty(len(training.rows))
    for held in training.labels.folds():
        unseen[held] = training.scores(as_heads(recipe.fit(training.rows[~held])))[held]
    return as_heads(recipe.fit(training.rows)), threshold_for(unseen[training.labels.truth], TARGET)


def rates(truth, called):
    return {"sensitivity": called[truth].mean(), "specificity": 1 - called[~truth].mean()}


def trial(recipe, site, heads, patients, seed):
    """None where `adapt` would refuse the patients that were drawn."""
    labels = site.labels
    drawn = np.random.default_rng(seed).permutation(labels.patient.max() + 1)[:patients]
    own = np.isin(labels.patient, drawn)
    if not labels[own].suffice():
        return None
    adapted = Refitter(heads, site.features[:, own], labels[own], TARGET).adapt()
    alone = as_heads(recipe.fit(site.rows[own], recipe.study.arms["local"].train.penalty))
    models, truth = {"shared": heads, "alone": alone, "adapted": adapted.heads}, labels.truth[~own]
    scores = {name: site.scores(each)[~own] for name, each in models.items()}
    areas = {name: roc_auc_score(truth, score) for name, score in scores.items()}
    return areas | rates(truth, scores["adapted"] >= adapted.threshold) | {"refitted": adapted.refitted}


def without_labels(site, training, heads, threshold):
    """The threshold as it is, and moved by a half and by all of the change in the mean log odds."""
    here, there = (mean_log_odds(heads, each.features, site.labels.positive) for each in (site, training))
    for share in (0, 0.5, 1):
        called = site.scores(heads) >= expit(logit(threshold) + share * (here - there))
        yield {"moved": share} | rates(site.labels.truth, called)


@click.command(help=__doc__)
@options.sites
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--draws", default=20, show_default=True)
@click.option("--patients", "sizes", multiple=True, type=int, default=PATIENTS, show_default=True)
def main(sites, features, draws, sizes):
    recipe, trials, unlabelled = Recipe([], sites, features), [], []
    for name in recipe.study.sites:
        site, training = Site(recipe, [name]), Site(recipe, [s for s in recipe.study.sites if s != name])
        heads, threshold = shared_model(recipe, training)
        unlabelled += [{"site": name} | row for row in without_labels(site, training, heads, threshold)]
        for patients in sizes:
            found = (trial(recipe, site, heads, patients, seed) for seed in range(draws))
            trials += [{"patients": patients, "site": name} | row for row in found if row]
    groups = pd.DataFrame(trials).groupby(["patients", "site"])
    means = groups.mean()
    more = {"sensitivity_sd": groups["sensitivity"].std(), "draws": groups.size()}
    for table in (means.assign(**more), means.groupby("patients").mean(), pd.DataFrame(unlabelled)):
        click.echo(table.round(3).to_string() + "\n")


if __name__ == "__main__":
    main()
