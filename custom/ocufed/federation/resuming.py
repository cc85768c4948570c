"""A run goes on only with the study and the starting weights that it began with."""

import hashlib
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.study.loading import differences
from ocufed.study.records import RunRecord
from ocufed.study.schema import Study

# How long to wait, and for whom, changes no weight that was already computed.
_MAY_CHANGE = {"federation": True, "compute": {"cache_mb"}}


def describe_init(init: Path | None) -> str | None:
    if init is None:
        return None
    with init.open("rb") as file:
        return f"a model file with SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"


def refuse_if_changed(earlier: RunRecord, study: Study, init: Path | None) -> None:
    old, new = (each.model_dump(mode="json", exclude=_MAY_CHANGE) for each in (earlier.study, study))  # type: ignore[arg-type]
    changes = differences(old, new)
    # A change to a shared section shows in every arm too.
    changes = [
        line for line in changes if not (line.startswith("arms.") and line.split(".", 2)[-1] in changes)
    ]
    if not changes and list(old["arms"]) != list(new["arms"]):
        changes.append("the arms stand in another order")
    if earlier.init != describe_init(init):
        changes.append("the starting weights (--init) differ")
    if changes:
        raise OcufedError(
            f"The study changed after the run began: {'; '.join(changes)}. "
            "Undo that to resume, or start afresh."
        )
