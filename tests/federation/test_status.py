"""What the console's `show_stats` tells the lead."""

import re

from nvflare.widgets.info_collector import GroupInfoCollector, InfoCollector

from small_sites import write_study


def test_it_names_arm_fold_round_and_the_sites_that_have_not_answered(federation, tmp_path):
    hospitals, seen = federation(), {}

    def look(site, task, config, data):
        context, collector = hospitals.server.new_context(), GroupInfoCollector()
        context.set_prop(InfoCollector.CTX_KEY_STATS_COLLECTOR, collector, sticky=False)
        hospitals.server.fire_event(InfoCollector.EVENT_TYPE_GET_STATS, context)
        told = {key: re.sub(r"\d+ (s|min)", "T", text) for key, text in collector.info["Ocufed"].items()}
        seen[site, task, config.step, config.round] = told

    hospitals.before = look
    assert hospitals.run(write_study(tmp_path), "train.rounds=2", "evaluation.folds=2").finished
    assert seen["south", "describe", 0, 0] == {
        "step": "enrolment",
        "waiting for": "north, south (describe, T)",
    }
    assert seen["south", "train", 0, 1]["time left"] == "not known yet"
    # South answers first here.
    assert seen["north", "train", 2, 2] == {
        "step": "3 of 4",
        "arm": "fedavg",
        "stage": "fold 1, train",
        "round": "2 of at most 2",
        "time left": "about T",
        "waiting for": "north (train, T)",
    }
    assert seen["north", "score", 1, 0]["stage"] == "fold 0, train, scoring"
    assert seen["north", "summarise", 4, 0] == {"step": "evaluation", "waiting for": "north (summarise, T)"}
