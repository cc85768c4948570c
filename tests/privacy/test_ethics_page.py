"""The page for an ethics board promises what the study has, and no more."""

import pytest
from click.testing import CliRunner

from ocufed.cli.main import main
from ocufed.report.sections.traffic import KINDS
from small_sites import write_study

PRIVATE = ["privacy={secure_aggregation: true, epsilon: 2}", "arms.a.strategy=linear_probe"]


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ([], ["has no secure aggregation", "has no differential privacy"], ["only as a sum", "epsilon"]),
        (PRIVATE, ["only as a sum", "epsilon 2 and delta 1e-06", "each can work out"], ["has no diff"]),
    ],
)
def test_the_page_needs_no_data_and_lists_what_then_leaves(federation, tmp_path, changes, said, unsaid):
    study = write_study(
        tmp_path, arms={"a": {"strategy": "scaffold"}}, data_note="<b>Synthetic", train={"rounds": 1}
    )
    changes = [*changes, "arms.a.steps=1"] if changes else []
    words = ["check", str(study), "--ethics", str(tmp_path / "ethics.html"), *(f"--set={c}" for c in changes)]
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
    page = (tmp_path / "ethics.html").read_text()
    assert all(text in page for text in said) and not any(text in page for text in [*unsaid, "<b>"])
    assert "exists already" in CliRunner().invoke(main, words).output

    left = {each.kind for each in federation().run(study, *changes).traffic["north"]}
    for kind in left - {"task_id", "key", "curves" if changes else ""}:
        assert KINDS[kind][0].replace("'", "&#39;") in page
