"""Made-up inputs with drawn retinas, in forms that real data take. Every retina is 190, 85, 35."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from prep.commands import Site, rows, run

CASES = Path(__file__).with_name("ordinary")


def prepared(case, tmp_path, monkeypatch, arguments=None):
    monkeypatch.chdir(CASES / case)
    words = shlex.split(arguments or Path("arguments.txt").read_text())
    return Site(tmp_path / "site", run("prepare", "fundus", *words, "--out", tmp_path / "site"))


def groups(table):
    return {frozenset(row["source"] for row in table if row["patient"] == each["patient"]) for each in table}


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir()))
def test_each_form_gives_the_expected_site(case, tmp_path, monkeypatch):
    site, expected = prepared(case, tmp_path, monkeypatch), rows(CASES / case / "expected.csv")
    assert site.column("label") == {row["source"]: row["label"] for row in expected}
    assert groups(site.kept.values()) == groups(expected)
    for source in site.kept:
        middle = np.asarray(Image.open(site.image(source)))[150:350, 150:350]
        assert np.median(middle, axis=(0, 1)) == pytest.approx([190, 85, 35], abs=12)
    files = [path for path in (CASES / case / "images").rglob("*") if path.is_file()]
    assert len(site.kept) + len(site.excluded) == len(files)


@pytest.mark.parametrize(
    ("case", "eyes"), [("two-eyes-a-row", "LLLLRRRR"), ("a-grade-column-for-each-eye", "LRLRLRLR")]
)
def test_the_manifest_gets_the_eye(case, eyes, tmp_path, monkeypatch):
    assert "".join(prepared(case, tmp_path, monkeypatch).column("eye").values()) == eyes


def test_the_closing_table_shows_what_each_label_became(tmp_path, monkeypatch):
    site = prepared("patient-in-file-name", tmp_path, monkeypatch)
    assert [line.split() for line in site.output.strip().splitlines()[-4:]] == [
        ["As", "written", "Became", "Photographs", "Patients"],
        *(["0", "0", "2", "2"], ["NPDR", "2", "2", "2"], ["PDR", "4", "2", "2"]),
    ]
    site = prepared("list-without-header", tmp_path / "other", monkeypatch)
    assert site.output.strip().splitlines()[-1].split() == ["5", "left", "out:", "ungradable", "2", "2"]
    assert [row["category"] for row in site.excluded.values()] == ["marked ungradable"] * 2


@pytest.mark.parametrize(
    ("case", "arguments", "advice"),
    [
        ("yes-no-column", "--labels labels.csv --label-column DR", "--map 0=non_referable --map 1=referable"),
        ("patient-in-file-name", "--labels labels.csv", "--map NPDR=LABEL --map PDR=LABEL"),
        ("list-without-header", "--labels train.txt", "--map 5=LABEL"),
    ],
)
def test_without_a_map_nothing_is_lost_and_the_map_to_write_is_said(
    case, arguments, advice, tmp_path, monkeypatch
):
    site = prepared(case, tmp_path, monkeypatch, f"images {arguments}")
    assert advice in site.output and not site.excluded
    assert '"grading_scale": null' in (site.folder / "site.json").read_text()
