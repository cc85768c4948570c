"""The summaries of a finished run of several findings, made from seeded synthetic scores."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import softmax

from evaluation.synthetic_scores import gathered, make_study
from ocufed.data.targets import target_columns
from ocufed.evaluation import findings, private_findings
from ocufed.evaluation.columns import USUAL_COLUMNS
from ocufed.evaluation.models import models_of
from ocufed.evaluation.scores import SiteScores
from ocufed.groups.register import Register
from ocufed.study.classes import classes_by_finding
from ocufed.study.plan import FINAL
from ocufed.study.privacy import sigma_of
from report.synthetic_run import write_run

FINDINGS = {
    "retinopathy": {"labels": "referable"},
    "oedema": {"column": "oedema", "positive": ["yes"]},
    "glaucoma": {"column": "glaucoma", "positive": ["yes"], "refer": False},
}
ARMS = {"local": {"strategy": "local"}, "fedavg": {"strategy": "fedavg"}}


def study_of(findings=FINDINGS, images="fundus", **changes):
    settings = {"arms": ARMS, "evaluation": {"operating_point": "sensitivity"}, "share_local_models": False}
    return make_study(task={"images": images, "findings": findings}, **settings | changes)


def scores_at(study, site, labelled, patients, rng, shares):
    """Two like eyes a patient. `shares` holds the share of cases of a finding, where it is not 40%."""
    classes, folds = classes_by_finding(study.task), study.evaluation.folds
    patient = np.repeat(np.arange(patients), 2)
    cases = pd.DataFrame({"patient": [f"MARKER-{each}" for each in patient], "label": ""})
    cases["sex"] = rng.choice(["Female", "Male"], patients)[patient]
    truth, labels = {}, {}
    for column, (name, own) in zip(target_columns(list(classes)), classes.items(), strict=True):
        is_ill = rng.random(patients) < shares.get(name, 0.4)
        truth[name] = (is_ill * rng.integers(1, len(own.names), patients))[patient]
        cases[column] = truth[name] if name in labelled else -1
        label_of = {0: "no"} | {target: label for label, target in own.of_label.items()}
        labels[name] = cases[column].map(label_of).fillna("")
    part, frames = patient % (folds if folds > 1 else 5), []
    for model in models_of(study):
        is_own = site in study.sites and model.owner in (None, site)
        if not is_own and (model.kind != "global" or model.without):
            continue
        strength = 1.2 if model.owner else 2.6
        has_final = study.final and site in study.external and model.arm in study.trained_arms
        for fold in [*range(folds), FINAL] if has_final else range(folds):
            columns = []
            for name, own in classes.items():
                position = truth[name] + rng.normal(size=len(cases)) / strength
                distance = (position[:, None] - np.arange(len(own.names))) ** 2
                columns.append(softmax(-distance * strength**2 / 2, axis=1))
            split = np.where(part == fold, "test", np.where(patient // 11 % 8 == fold % 8, "validation", ""))
            if model.without:
                split = np.where((split == "test") == (model.without == site), split, "")
            frame = pd.DataFrame(np.hstack(columns)).add_prefix("p_")
            where = {"arm": model.arm, "model": model.name, "fold": fold, "case": cases.index}
            frame = frame.assign(**where, split=split if is_own else "test")
            frames.append(frame[frame["split"] != ""])
    return SiteScores(
        cases, pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(), labels=labels
    )


def noised_counts(study, sites, labelled, asked, thresholds):
    rng, split, counts = np.random.default_rng(0), "test" if thresholds else "validation", {}
    for site, arm in product(asked, study.arms):
        table = gathered(sites[site], arm, "global", split)
        at = thresholds.get(arm) or dict.fromkeys(study.task.by_name, 0.5)
        exact = private_findings.site_counts(study, labelled[site], table, split, at)
        counts.setdefault(site, {})[arm] = exact + sigma_of(study) * rng.normal(size=len(exact))
    return counts


def evaluated(study, sites, labelled):
    labellers = {name: [site for site in sites if name in labelled[site]] for name in study.task.by_name}
    if study.privacy.epsilon:
        return private_findings.evaluate(study, labellers, partial(noised_counts, study, sites, labelled))

    def ask(requests):
        return {
            site: findings.answer(
                asked,
                study,
                site,
                sites[site],
                labelled[site],
                register=Register(sites[site].patient, 5),
                columns=USUAL_COLUMNS,
            )
            for site, asked in requests.items()
        }

    return findings.evaluate(study, labellers, ask)


def write_findings_run(folder, study, labelled, patients=300, shares=None, without_ids=()):
    """Return each site's scores. `labelled` holds each site's findings, and `shares` is by site too."""
    rng = np.random.default_rng(0)
    sites = {
        site: scores_at(study, site, labelled[site], patients, rng, (shares or {}).get(site, {}))
        for site in study.all_sites
    }

    def edit(record):
        for site, told in record.sites.items():
            told.findings, told.has_patient_ids = labelled[site], site not in without_ids
            if study.final:
                told.folds.append(told.folds[0].model_copy(update={"train": len(sites[site].cases)}))

    write_run(folder, study, sites, edit, evaluated(study, sites, labelled))
    return sites
