"""Compares recipes for a head on frozen features, without the external site or any test figure.

Give the three training sites, and the --features folder of a run of dr-fast, to reuse its cache.
A figure is the mean AUC of the sites: at a site left out of training, and on the folds' validation data.
"""

from functools import cache
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from ocufed import load_study
from ocufed.cli import options
from ocufed.data.site import SiteData
from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import blank_head
from ocufed.study.classes import classes_of, disease_score
from ocufed.study.planner import plan_study
from ocufed.study.policy import FEATURES
from ocufed.training.device import choose_device
from ocufed.training.features import FeatureCache
from ocufed.training.head import HeadFitter
from ocufed.training.start import fresh_weights

VARIATIONS = [
    [],
    ["model.layers=[3, 6, 9, 12]"],
    ["train.penalty=300"],
    ["train.penalty=300", "model.layers=[12]"],
    ["train.penalty=300", "task.labels=grades"],
]
OWN_PENALTIES = (100, 300, 1000, 3000, 10000)


class Recipe:
    def __init__(self, changes, folders, features):
        self.study = study = load_study("dr-fast", changes)
        self.classes, stage = classes_of(study.task), plan_study(study).steps[0]
        self.data = {site: SiteData(folders[site], study) for site in study.sites}
        places = {site: features / site / FEATURES for site in study.sites}
        weights = fresh_weights(study, stage, pretrained=True)
        self.cache = FeatureCache(study.model, weights, places, choose_device(study.compute), lambda: None)
        self.blank = blank_head(*weights["head.weight"].shape)
        self.together = cache(lambda fold: self.fit(self.rows(study.sites, fold, "train")))

    def rows(self, sites, fold, *splits):
        return pd.concat(
            self.data[site].split(fold, split).assign(site=site) for site in sites for split in splits
        )

    def fit(self, rows, penalty=None, origin=None):
        train = self.study.train.model_copy(update={"penalty": penalty} if penalty else {})
        fitter = HeadFitter(train, [len(self.classes.names)], rows, self.cache)
        return fitter, ExactHead().solve_alone(fitter, origin or self.blank, train).weights

    def scored(self, model, rows):
        fitter, head = model
        score = disease_score(fitter.probabilities(head, rows), self.classes.positive)
        return rows.assign(score=score, truth=rows["target"].isin(self.classes.positive))

    def left_out(self):
        sites = self.study.sites
        models = {
            site: self.fit(self.rows([s for s in sites if s != site], 0, "train", "validation"))
            for site in sites
        }
        return mean_auc(
            self.scored(models[site], self.rows([site], 0, "train", "validation")) for site in sites
        )

    def validation(self, model_for):
        pairs = [(site, fold) for site in self.study.sites for fold in range(self.study.evaluation.folds)]
        return mean_auc(
            self.scored(model_for(*pair), self.rows([pair[0]], pair[1], "validation")) for pair in pairs
        )

    def own(self, penalty, personalized):
        def model_for(site, fold):
            return self.fit(
                self.rows([site], fold, "train"), penalty, self.together(fold)[1] if personalized else None
            )

        return self.validation(model_for)


def mean_auc(tables):
    return np.mean([roc_auc_score(t["truth"], t["score"]) for _, t in pd.concat(tables).groupby("site")])


@click.command(help=__doc__)
@options.sites
@click.option("--features", required=True, type=click.Path(path_type=Path))
@click.option("--row", "rows", multiple=True, type=int, help="Only these variations, from 0.")
def main(sites, features, rows):
    for changes in [VARIATIONS[row] for row in rows] or VARIATIONS:
        recipe = Recipe(changes, sites, features)
        validation = recipe.validation(lambda site, fold, recipe=recipe: recipe.together(fold))
        name = " ".join(changes) or "dr-fast"
        click.echo(f"{name:60} left out {recipe.left_out():.3f}  validation {validation:.3f}")
        for penalty in () if changes else OWN_PENALTIES:
            local, personalized = recipe.own(penalty, False), recipe.own(penalty, True)
            click.echo(f"  penalty {penalty:5}: local {local:.3f}, personalized {personalized:.3f}")


if __name__ == "__main__":
    main()
