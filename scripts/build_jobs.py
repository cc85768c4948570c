"""Rebuilds jobs/ from the presets: `python scripts/build_jobs.py`."""

import shutil
from pathlib import Path

from ocufed.federation.job import STUDY_FILE, write_job
from ocufed.study.loading import preset_files, read_study_file, without_pooled_arms

JOBS = Path(__file__).parents[1] / "jobs"


def build_jobs(folder):
    for name, path in preset_files().items():
        file, pooled = without_pooled_arms(read_study_file(path))
        write_job(file, folder / name, left_out=pooled)
        shutil.copyfile(path, folder / name / STUDY_FILE)


if __name__ == "__main__":
    shutil.rmtree(JOBS, ignore_errors=True)
    build_jobs(JOBS)
