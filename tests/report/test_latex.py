"""The .tex tables, compiled by pdfLaTeX and read back from the PDF."""

import re
import subprocess
import unicodedata

import pandas as pd

from evaluation.synthetic_scores import make_sites, make_study
from ocufed.report.latex import to_latex
from ocufed.report.run import open_run
from ocufed.report.sections.cohort import cohort_section
from ocufed.report.table import Entry, Row, Table
from report.synthetic_run import write_run


def compiled(folder, tables):
    """The PDF's text, and TeX's log."""
    preamble = r"\documentclass[a4paper]{article}\usepackage{booktabs,longtable}\begin{document}"
    (folder / "paper.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    # The second pass aligns a longtable's columns.
    for _ in range(2):
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        assert result.returncode == 0, result.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, encoding="utf-8")
    return unicodedata.normalize("NFC", text), result.stdout


def test_every_table_compiles_and_shows_its_figures(built, tmp_path):
    tables = sorted((built[0] / "tables").glob("*.tex"))
    text, log = compiled(tmp_path, [path.read_text("utf-8") for path in tables])
    assert text.count("Synthetic") == len(tables) > 12
    for _, row in pd.read_csv(built[0] / "tables" / "auc.csv").iterrows():
        assert f"{row['north']:.3f}" in text and f"{row['north low']:.3f}\N{EN DASH}" in text
    # Eight columns may reach a little into the margin.
    assert max(map(float, re.findall(r"([\d.]+)pt too wide", log)), default=0) < 20


def test_users_text_is_shown_as_written(tmp_path):
    same = [
        "5%_a",
        "age≥65",
        "a&b#1",
        "$5{x}",
        r"\input{y}",
        "~^<>|",
        '"a"',
        "[x]",
        "*y",
        "a--b",
        "Zürich",
        "±2",
    ]
    other = {"眼": "[U+773C]", "þ\x01": "[U+00FE]", "µm": "µm"}
    rows = [Row(text, [Entry(text, text)]) for text in [*same, *other]]
    text, _ = compiled(tmp_path, [to_latex(Table("t", "Title", ("", "Text"), ["Again"], rows), "")])
    text = unicodedata.normalize("NFKC", "".join(text.split()))
    for shown in [*same, *other.values()]:
        assert text.count(unicodedata.normalize("NFKC", shown)) == 3, shown


def test_a_studys_own_labels_keep_their_underscores(tmp_path):
    study = make_study(task={"images": "fundus", "labels": ["5%_a", "≥5%_b"]}, external=[])
    table = cohort_section(open_run(write_run(tmp_path, study, make_sites(study, patients=60)))).blocks[0]
    text = "".join(compiled(tmp_path, [to_latex(table, "")])[0].split())
    assert "5%_a" in text and "≥5%_b" in text
