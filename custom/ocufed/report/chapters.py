"""One finding's full figures, as they stand folded below the first screen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ocufed.report.answers import Questions, about_auc, about_decisions, questions_of
from ocufed.report.recommendation import Recommendation, recommendations
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Block, Section, named_after, of_finding
from ocufed.report.wording import capital, finding_title, listed


@dataclass(frozen=True)
class Chapter:
    name: str
    title: str
    sites: str
    task: str
    about_auc: str
    about_decisions: str
    recommended: list[Recommendation]
    questions: Questions
    sections: list[Section]

    @property
    def blocks(self) -> list[Block]:
        tables = [each.table for each in self.recommended]
        return [*tables, *(block for section in self.sections for block in section.blocks)]


def chapter_of(run: FinishedRun, sections: Sequence[Section]) -> Chapter:
    """Return the chapter of one finding, whose tables, figures and anchors bear its name."""
    name = run.study.task.name
    return Chapter(
        name,
        finding_title(name),
        listed(run.study.all_sites),
        capital(run.task_title),
        about_auc(run),
        about_decisions(run),
        [replace(each, table=named_after(name, each.table)) for each in recommendations(run)],
        questions_of(run),
        [of_finding(section, name) for section in sections],
    )
