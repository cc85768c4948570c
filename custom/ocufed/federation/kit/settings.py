"""Writing a site's settings file, which people go on to edit by hand."""

import json
import re
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.federation.kit.identity import Kit
from ocufed.study.policy import Policy, read_site_settings, settings_name
from site_data_prep.files import write_atomically
from site_data_prep.site import read_site


def settings_text() -> str:
    policy = Policy()
    return f"""\
# This site's settings. They stay here, and no job can change them.
folder:    # the folder from `ocufed prepare`; `ocufed site setup` fills it in
policy:
  studies: {policy.studies}    # or the names of the studies to accept: [three-hospitals]
  tasks: [{", ".join(policy.tasks)}]
  min_cell: {policy.min_cell}    # the fewest patients in any group that is described or scored
  share_local_models: {json.dumps(policy.share_local_models)}    # may local and personalized models leave?
  columns: [{", ".join(policy.columns)}]    # by which patients may be counted and scored
"""


def set_up(kit: Kit, folder: Path) -> Path:
    """Point the kit at a site folder, and leave the rest of its settings as they are. Returns their file."""
    if kit.role != "client":
        raise OcufedError(f"{kit.folder} is the server's kit, which holds no data. Give a site's kit.")
    read_site(folder)
    path = kit.local / settings_name(kit.name)
    text = path.read_text(encoding="utf-8-sig") if path.exists() else settings_text()
    line = f"folder: {json.dumps(str(folder.resolve()), ensure_ascii=False)}"
    text, found = re.subn(r"(?m)^folder:.*$", lambda _: line, text)
    write_atomically(path, (text if found else f"{line}\n{text}").encode())
    read_site_settings(path)
    return path
