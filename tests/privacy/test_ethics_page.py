"""The page for an ethics board promises what the study has, and its amounts are those of the gate's log."""

import html
import json
import math
import re
from collections import Counter

import pytest
from click.testing import CliRunner

from finding_sites import SCREENING
from in_process import write_credentials
from ocufed import load_study
from ocufed.cli.main import main
from ocufed.report.ethics.amounts import amounts_of
from ocufed.report.ethics.epsilon import best_guess, epsilon_sentences, most_found
from ocufed.report.ethics.facts import facts_of
from ocufed.report.ethics.pages import as_html, as_text
from ocufed.report.sections.traffic import size
from ocufed.study.loading import preset_files
from ocufed.study.policy import Policy, SiteSettings
from ocufed.study.proposal import Proposal
from small_sites import write_study

MASKED, UNMASKED = {"secure_aggregation": True}, {"secure_aggregation": False}
STUDIES = {
    "unmasked": {
        "privacy": UNMASKED,
        "share_local_models": True,
        "train": {"rounds": 2},
        "evaluation": {"operating_point": "youden"},
        "arms": {"a": {"strategy": "scaffold", "personalize": {"epochs": 1}}, "b": {"strategy": "local"}},
    },
    "compressed": {
        "privacy": MASKED,
        "federation": {"compression": "int8"},
        "train": {"rounds": 2},
        "final": True,
    },
    "head": {
        "privacy": MASKED,
        "train": {"rounds": 3},
        "arms": {"a": {"strategy": "linear_probe", "personalize": {}}},
    },
    "tuned": {
        "privacy": MASKED,
        "federation": {"compression": "int8"},
        "train": {"rounds": 3},
        "arms": {"a": {"strategy": "linear_probe", "finetune": {"rounds": 2, "blocks": 1}}},
    },
    "private": {
        "privacy": MASKED | {"epsilon": 50},
        "train": {},
        "evaluation": {"operating_point": "youden"},
        "arms": {"a": {"strategy": "linear_probe", "steps": 2}},
    },
}
POLICY = {"share_local_models": True, "secure_aggregation": False}


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def page_of(study, *changes):
    return words(as_html(facts_of(Proposal.of(load_study(study, changes)))))


def rows_of(page):
    """The cell of amounts in each row of the page's table, by the kinds that the row stands for."""
    rows = re.findall(r'data-kinds="([^"]*)".*?"How much">(.*?)</td>', page, re.DOTALL)
    return {kind: amount for kinds, amount in rows for kind in kinds.split()}


@pytest.mark.parametrize("name", STUDIES)
def test_the_page_says_what_the_gate_then_logs(federation, all_sites, tmp_path, name):
    path, page = write_study(tmp_path, external=["coast"], **STUDIES[name]), tmp_path / "ethics.html"
    check = ["check", str(path), "--ethics", str(page)]
    assert CliRunner().invoke(main, check, catch_exceptions=False).exit_code == 0
    assert "exists already" in CliRunner().invoke(main, check).output
    hospitals = federation(all_sites, policy=POLICY)
    record, rows = hospitals.run(path), rows_of(page.read_text())
    assert record.finished, record.failure

    for site in ("coast", "north"):
        log = (hospitals.folder / site / "results/gate.jsonl").read_text().splitlines()
        messages, sizes = Counter(), Counter()
        for entry in map(json.loads, log):
            messages[entry["kind"]] += 1
            sizes[entry["kind"]] += entry["bytes"]
        said = amounts_of(record.study, site, record.study.share_local_models)
        assert set(messages) == set(said) | {"task_id"}
        for kind, amount in said.items():
            # A site is asked for one summary fewer where it takes no part in choosing a threshold.
            spared = kind in ("statistics", "histograms") and (
                site == "coast" or "evaluation" not in STUDIES[name]
            )
            assert messages[kind] == amount.messages - spared, kind
            assert amount.bytes in (None, sizes[kind]), kind

    assert set(rows) == set(messages) | {"error"}
    stated, unit = re.search(r"under ([\d.]+) (k?B)", rows["curves"]).groups()
    assert sizes["curves"] < float(stated) * (1000 if unit == "kB" else 1) < 5 * sizes["curves"]
    tensors = [kind for kind, amount in said.items() if amount.bytes]
    for kind in tensors:
        often = "Once" if messages[kind] == 1 else f"At most {messages[kind]} times"
        assert rows[kind] == f"{often}, {size(sizes[kind])} in all. Training hospitals only."
    assert f"at most {size(sum(sizes[kind] for kind in tensors))} of a model" in words(page.read_text())


@pytest.mark.parametrize(
    ("name", "said", "unsaid"),
    [
        ("unmasked", ["has no secure aggregation", "has no differential privacy"], ["as a sum", "epsilon"]),
        ("head", ["only as a sum", "each can work out", "fewer than 5 patients"], ["no secure aggregation"]),
        ("private", ["only as a sum", "epsilon 50 and delta 0.000001"], ["has no diff", "ethnicity"]),
    ],
)
def test_the_page_promises_only_what_the_study_has(tmp_path, name, said, unsaid):
    page = page_of(write_study(tmp_path, **STUDIES[name]))
    assert [text for text in said if text not in page] == [text for text in unsaid if text in page] == []


def test_only_a_site_that_shares_the_noise_is_told_that_it_does():
    proposal, key = Proposal.of(load_study("dr-private")), "SHA256:" + "0" * 64

    def text(**policy):
        return as_text(facts_of(proposal, "idrid", SiteSettings(folder="site", policy=Policy(**policy))))

    assert "has chosen to trust rahim and odir" in text(peers={"rahim": key, "odir": key})
    assert "chosen to trust" not in text(peers={"rahim": key})
    assert "chosen to trust" not in text(peers={"rahim": key, "odir": key}, whole_noise=True)


def test_epsilon_in_numbers():
    # Randomised response with this epsilon meets the bounds: it tells the truth 3 times in 4.
    assert best_guess(math.log(3), 0) == pytest.approx(0.75)
    assert most_found(math.log(3), 0, 0.25) == pytest.approx(0.75)
    assert most_found(math.log(3), 0, 0.5) == pytest.approx(5 / 6)
    text = " ".join(epsilon_sentences(3, 1e-6))
    for figure in ("20.1 times", "1 in 1,000,000", "right 95.3 times", "name 20.1 in 100", "factor of 404"):
        assert figure in text
    assert "1.02 times" in next(epsilon_sentences(0.01, 1e-15))
    assert "10^44 times" in next(epsilon_sentences(100, 0.01))


def test_the_disease_is_named_or_asked_for_and_the_leads_text_stays_text(tmp_path):
    study, own = write_study(tmp_path, data_note="<b>Synthetic"), "task.labels=[absent, present]"
    assert "The disease is diabetic retinopathy" in page_of(study)
    assert "does not name the disease" in page_of(study, own)
    assert "The disease is glaucoma" in page_of(study, own, "disease=glaucoma")
    assert "<b>Synthetic" in page_of(study)


@pytest.mark.parametrize("preset", preset_files())
def test_every_preset_has_a_page_that_names_its_disease_and_no_setting(preset):
    page, study = page_of(preset), load_study(preset)
    assert study.task.findings or re.search("The disease is (diabetic retinopathy|thyroid eye disease)", page)
    assert all(f"The finding {name} is read from" in page for name in study.task.findings)
    assert "cannot forget" in page and "no time limit" in page
    own_names = {*study.all_sites, *(name for each in study.task.findings.values() for name in each.columns)}
    assert set(re.findall(r"\w+_\w+", page)) <= own_names


def test_site_approve_shows_the_pages_facts_under_the_sites_own_policy(all_sites, tmp_path):
    path, kit = write_study(tmp_path, external=["coast"], **STUDIES["head"]), tmp_path / "kit"
    facts = facts_of(Proposal.of(load_study(path)))
    assert all(point in " ".join(as_text(facts).split()) for topic in facts.topics for point in topic.points)
    said = {}
    for site in ("north", "coast"):
        for part in ("startup", "local"):
            (kit / site / part).mkdir(parents=True)
        write_credentials(kit / site / "startup", site)
        settings = f"folder: {all_sites[site]}\npolicy: {{min_cell: 11, columns: [Sex]}}"
        (kit / site / f"local/ocufed-{site}.yaml").write_text(settings)
        said[site] = " ".join(
            CliRunner().invoke(main, ["site", "approve", str(kit / site), str(path)]).output.split()
        )
    for row in (row for topic in facts.topics for row in topic.table):
        assert (
            row.what in said["north"]
            and row.amount.removesuffix(" Training hospitals only.") in said["north"]
        )
    for text in (facts.digest, "fewer than 11 patients", "recorded: sex.", str(all_sites["north"])):
        assert text in said["north"]
    assert "none of a model's numbers" in said["coast"] and "Masks" not in said["coast"]


def test_several_findings_are_named_with_their_columns_and_what_masks_do_not_hide(tmp_path):
    head = {"sites": ["north", "south"], "train": {}, "arms": {"a": {"strategy": "linear_probe"}}}
    proposal = Proposal.of(load_study(write_study(tmp_path, **SCREENING | head)))
    page = words(as_html(facts_of(proposal)))
    for told in (
        "oedema is read from the column “oedema”, positive where it says “1” or “2”. It can refer",
        "positive where it says “yes”. It is only reported.",
        "only in the findings whose column it has, and its own policy lists",
        "learn which findings each hospital labels",
        "average error for each finding",
        "For the decision to refer",
        "For a finding that no other training hospital labels, the masks hide nothing",
    ):
        assert told in page
    settings = SiteSettings(folder=tmp_path, policy=Policy(label_columns=("label", "Oedema")))
    own = words(as_text(facts_of(proposal, "north", settings)))
    assert "their diagnoses (the columns “label” and “oedema”)" in own
    assert "policy allows retinopathy and oedema, and keeps it out of glaucoma" in own
