"""Does the demo's answer hold with other synthetic patients and other seeds?

python benchmarks/demo.py [--set KEY=VALUE]... SEED...
"""

import argparse
import sys
import tempfile
from pathlib import Path

from ocufed.demo.run import prepare_hospitals, study_file
from ocufed.report.answers import joining
from ocufed.report.run import open_run
from ocufed.report.shortcuts import shortcut_warnings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from in_process import Federation

# The training sites' cards need neither of these.
QUICKER = ("arms.pooled=null", "final=false")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--set", dest="changes", action="append", default=[])
    options = parser.parse_args()
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            hospitals = Federation(Path(folder, "kits"), prepare_hospitals("dr", Path(folder), seed=seed))
            hospitals.run(study_file("dr"), f"seed={seed}", *QUICKER, *options.changes)
            run = open_run(hospitals.download)
        for site in run.study.sites:
            answer = joining(run, site)
            joined, alone = answer.figures[0][1]
            print(f"Seed {seed}, {site}: {answer.heading}. AUC {joined} joined, {alone} alone.", flush=True)
        for warning in shortcut_warnings(run):
            print(warning)


if __name__ == "__main__":
    main()
