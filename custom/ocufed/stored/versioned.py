"""A JSON file that says which format it has, as every record in the app's home does."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from ocufed.errors import OcufedError
from site_data_prep.files import write_atomically


class Versioned(BaseModel):
    """The base of such a record. A subclass whose format changes raises the default of `format_version`."""

    format_version: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the record in a file. Raises OcufedError if it is damaged, or from a later release."""
        try:
            document = json.loads(path.read_bytes())
            if document["format_version"] > cls.model_fields["format_version"].default:
                raise OcufedError(f"{path} was written by a newer Ocufed. Install that one.")
            return cls.model_validate(document)
        except (ValueError, KeyError, TypeError):
            raise OcufedError(f"{path} is damaged. Restore it from a backup, or delete it.") from None

    def write(self, path: Path) -> None:
        """Replace the file with this record, so that a power cut leaves the old one or the new one."""
        write_atomically(path, self.model_dump_json(indent=2).encode(), sync=True)
