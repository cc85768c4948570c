"""The site's settings file in a kit: its first text, and changing the site folder that it names."""

import json
from pathlib import Path

import yaml

from ocufed.errors import OcufedError
from ocufed.study.documents import parse_yaml
from ocufed.study.policy import Policy
from site_data_prep.files import write_atomically


def default_text(approval: bool = True, masks: bool = True) -> str:
    """Return the settings file of a new kit: the default policy, and no site folder yet.

    Without `approval`, the kit runs any study. Without `masks`, it does not require them.
    """
    policy = Policy() if approval else Policy(studies="any")
    return f"""\
# This site's settings. They stay here, and no job can change them.
folder:    # the folder from `ocufed prepare`; `ocufed site setup` fills it in
policy:
  studies: {policy.studies}    # approved: only those of `ocufed site approve`. Or any, or a list of names
  tasks: [{", ".join(policy.tasks)}]
  min_cell: {policy.min_cell}    # the fewest patients in any group that is described or scored
  share_local_models: {json.dumps(policy.share_local_models)}    # may local and personalized models leave?
  columns: [{", ".join(policy.columns)}]    # by which patients may be counted and scored
  label_columns: [{", ".join(policy.label_columns)}]    # which a study may learn, or compare
  secure_aggregation: {json.dumps(masks)}    # false: also join studies that go without masks
  epsilon:    # the most for one study; with it or a total, only private studies are accepted
  total_epsilon:    # the most over all studies
"""


def write_site_folder(path: Path, folder: Path) -> None:
    """Set `folder` in the settings file, and leave every other character as the hospital wrote it."""
    try:
        text = path.read_bytes().decode() if path.exists() else default_text()
    except UnicodeDecodeError:
        raise OcufedError(f"{path} is not UTF-8 text. Save it as UTF-8, and run the command again.") from None
    settings = parse_yaml(text, str(path)) or {}
    if not isinstance(settings, dict):
        raise OcufedError(f"{path} holds no settings. It should have lines of the form `key: value`.")

    entry = f"folder: {json.dumps(str(folder), ensure_ascii=False)}"
    edited = _with_folder(text, entry)
    try:
        intact = parse_yaml(edited, str(path)) == settings | {"folder": str(folder)}
    except OcufedError:
        intact = False
    if not intact:
        raise OcufedError(
            f"{path} was left as it is, because setting its folder would change other settings. "
            f"Write `{entry}` into it yourself, and run the command again."
        )
    write_atomically(path, edited.encode())


def _with_folder(text: str, entry: str) -> str:
    """Return the text with `entry` where YAML's parser finds the key `folder`, or else as the first key.

    Loading the file and dumping it again would lose its comments, or respell values such as `007`.
    """
    root = yaml.compose(text, yaml.BaseLoader)
    if root is None:
        return f"{text}\n{entry}\n"
    for key, value in root.value:
        if key.value == "folder":
            return text[: key.start_mark.index] + entry + text[value.end_mark.index :]
    start = root.start_mark
    return text[: start.index] + entry + "\n" + " " * start.column + text[start.index :]
