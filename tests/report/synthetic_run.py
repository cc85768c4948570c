"""The summaries of a finished run, made from seeded synthetic scores."""

import numpy as np
import yaml

from evaluation.synthetic_scores import make_sites, run_exchanges
from ocufed.study import records
from ocufed.study.plan import plan_study, trainers
from site_data_prep.site import Preprocessing

VERSIONS = {"ocufed": "0.0.7", "nvflare": "2.9.0"}


def describe(study, scores):
    rows = scores.predictions
    folds = []
    for fold in range(study.evaluation.folds):
        tested = (
            len(scores.cases)
            if rows.empty
            else rows.query(f"split == 'test' and fold == {fold}")["case"].nunique()
        )
        rest = len(scores.cases) - tested
        folds.append(records.SplitSizes(train=rest - rest // 8, validation=rest // 8, test=tested))
    return records.SiteDescription(
        preprocessing=Preprocessing(images="fundus", method="field_of_view"),
        grading_scale="icdr",
        has_patient_ids=True,
        kept=len(scores.cases) + 9,
        excluded={"the file cannot be read": 7, "no row in the sheet": 12},
        unlabelled=9,
        outside_scheme=0,
        folds=folds,
        min_cell=5,
        releases_models=study.share_local_models,
        machine=records.Machine(
            device="cpu", processor="Test CPU", threads=2, precision="float32", versions={"torch": "2.14.1"}
        ),
    )


def phase_record(study, phase, rng):
    sites, rounds = trainers(study, phase), []
    for number in range(1, phase.fit.rounds + 1):
        loss = 0.3 + 0.4 / number
        right = {site: int(60 * (1 - loss / 2)) + int(rng.integers(4)) for site in sites}
        rounds.append(
            records.RoundRecord(
                number=number,
                training={s: records.Training(loss=loss * rng.uniform(0.8, 1), images=400) for s in sites},
                validation={
                    site: records.Validation(
                        loss=loss * rng.uniform(0.9, 1.3),
                        images=60,
                        correct=right[site] if phase.method == "classify" else None,
                    )
                    for site in sites
                },
                seconds=20.0,
            )
        )
    kept = dict.fromkeys(sites if phase.at_sites else [records.GLOBAL], phase.fit.rounds)
    return records.PhaseRecord(rounds=rounds, kept=kept, finished=True)


def write_run(folder, study, sites=None, edit=None, evaluation=None, released=False):
    """`edit` may change the record before it is written. `released` leaves out what 4ffec62 lacked."""
    sites = sites or make_sites(study)
    plan, rng = plan_study(study), np.random.default_rng(0)
    traffic = [
        records.Traffic(kind="weights", messages=24, bytes=1_074_000_000),
        records.Traffic(kind="statistics", messages=2, bytes=48_200),
        records.Traffic(kind="description", messages=1, bytes=730),
    ]
    record = records.RunRecord(
        study=study,
        study_file=yaml.safe_dump(study.model_dump(mode="json", exclude_defaults=True), sort_keys=False),
        simulated=True,
        versions=VERSIONS,
        started="2026-01-05T09:00:00+00:00",
        finished="2026-01-05T10:30:00+00:00",
        sites={site: describe(study, scores) for site, scores in sites.items()},
        phases={key: phase_record(study, phase, rng) for key, phase in plan.phases.items()},
        steps_done=len(plan.steps),
        traffic={site: traffic[site in study.external :] for site in sites},
    )
    if edit:
        edit(record)
    (folder / "summaries").mkdir(parents=True)
    (folder / records.RUN_FILE).write_text(
        record.model_dump_json(exclude={"init_trained_at"} if released else None)
    )
    (folder / records.EVALUATION_FILE).write_text(
        (evaluation or run_exchanges(study, sites)).model_dump_json()
    )
    return folder
