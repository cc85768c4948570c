"""The options that name a study and its sites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ocufed.models.given import with_given
from ocufed.study.loading import StudyFile, read_study_file
from ocufed.study.schema import Study


@dataclass(frozen=True)
class StudyOptions:
    source: str | Path | Study | dict[str, Any]
    """A study file, a preset's name, a loaded study, or a study file's content."""
    changes: Sequence[str] = ()
    """Each is `KEY=VALUE`, as for `--set`."""
    init: Path | None = None
    """The model file that training starts from."""
    given: Mapping[str, Path] = field(default_factory=dict)
    """The model file of each arm whose strategy is `given`."""

    def read(self) -> StudyFile:
        """Return the study with its changes and its given models, and the problems of its settings."""
        return with_given(read_study_file(self.source, self.changes), self.given)


@dataclass(frozen=True)
class SiteFolders:
    """Folders from `ocufed prepare`, by the names that the study uses."""

    sites: Mapping[str, Path] = field(default_factory=dict)
    public: Mapping[str, Path] = field(default_factory=dict)
    """The public sets, for pretraining or for a private head."""
