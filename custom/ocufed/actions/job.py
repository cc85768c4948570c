"""The task `job`: a study as a folder for FLARE's `submit_job`."""

import re
from dataclasses import dataclass
from pathlib import Path

from ocufed.actions.options import StudyOptions
from ocufed.checks.study import study_problems
from ocufed.errors import OcufedError
from ocufed.federation.job import JOB_ID, write_job
from ocufed.folders import require_empty
from ocufed.study.loading import without_pooled_arms
from ocufed.study.problems import Problem, refuse
from ocufed.study.proposal import Proposal, sha256_of, shortened


@dataclass(frozen=True)
class Job:
    folder: Path
    left_out: list[str]
    """The study's pooled arms, which need all photographs in one place."""
    digest: str
    """The start of the digest that each hospital sees when it approves the study."""
    problems: list[Problem]
    """Warnings. Any other problem is raised, and no job is written."""


def make_job(options: StudyOptions, out: Path, *, resume: str | None = None, with_code: bool = False) -> Job:
    """Write the job into the new folder `out`. `resume` is the id of the job whose run it continues."""
    if resume is not None and not re.fullmatch(JOB_ID, resume):
        raise OcufedError("--resume: give the whole id that `list_jobs` shows.")
    require_empty(out)
    file = options.read()
    refuse(problems := study_problems(file, options.init))
    file, pooled = without_pooled_arms(file)
    write_job(file, out, init=options.init, resume=resume, left_out=pooled, with_code=with_code)
    digest = Proposal(file.study, sha256_of(options.init)).digest
    return Job(out.resolve(), pooled, shortened(digest), problems)
