"""Whether each id can be one person: an id may recur in another folder, or be no id at all."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Set

from ocufed.errors import OcufedError
from ocufed.inference.screening.clues import Clues
from ocufed.inference.screening.options import MOST_PHOTOGRAPHS, PatientOptions, Subfolders
from ocufed.inference.screening.records import Photograph, Roster
from site_data_prep.labels.name_pattern import file_stem
from site_data_prep.questions import Question
from site_data_prep.sheets.eyes import eye_of_group


def find_places(
    photographs: list[Photograph], by_name: Set[str], clues: Mapping[str, Clues], folders: Subfolders | None
) -> dict[str, list[str]]:
    """Keep apart the photographs of one id in several folders, or refuse if they may be of two people.

    `by_name` are the files whose id comes from their name alone. Returns, for each id that `--folders
    separate` replaced, the new ids.
    """
    if folders == "ignore":
        return {}
    of_id: dict[str, dict[str, list[Photograph]]] = defaultdict(lambda: defaultdict(list))
    for photograph in photographs:
        if photograph.present and len(photograph.owners) == 1:
            of_id[photograph.owners[0]][_folder(photograph.source)].append(photograph)
    if folders == "separate":
        return _separate(photographs, of_id)
    for id_, by_folder in of_id.items():
        if len(by_folder) < 2:
            continue
        theirs = [each for group in by_folder.values() for each in group]
        eyes = Counter(eye for group in by_folder.values() for eye in {each.eye for each in group})
        from_names = any(each.source in by_name for each in theirs)
        # An archive gives each photograph of one person a folder of its own.
        recurs = max(eyes.values()) > 1 and (from_names or len(theirs) > len(by_folder))
        if recurs and folders is None:
            first, second = (group[0].source for group in list(by_folder.values())[:2])
            cause = f"The id {id_} is in several folders, as {first} and {second}."
            typed = (
                "If each folder numbers its own patients, add --folders separate. If an id is the same "
                "person everywhere, add --folders ignore."
            )
            chosen = "Say whether each folder numbers its own patients, or an id is one person everywhere."
            raise OcufedError(Question(cause, "folders", typed, chosen))
        if recurs or from_names:
            for photograph in theirs:
                photograph.place = _folder(photograph.source) or "."
    return {}


def _folder(source: str) -> str:
    """Return the file's folders, without those that name an eye."""
    return "/".join(folder for folder in source.split("/")[:-1] if not eye_of_group(folder))


def _separate(
    photographs: list[Photograph], of_id: Mapping[str, Mapping[str, list[Photograph]]]
) -> dict[str, list[str]]:
    def in_folder(folder: str, id_: str) -> str:
        return f"{folder}/{id_}" if folder else id_

    renamed = {id_: [in_folder(folder, id_) for folder in by_folder] for id_, by_folder in of_id.items()}
    for photograph in photographs:
        folder = _folder(photograph.source.replace("\\", "/"))
        if (photograph.present or folder) and len(photograph.owners) == 1:
            photograph.owners = [in_folder(folder, photograph.owners[0])]
        else:
            photograph.owners = [new for id_ in photograph.owners for new in renamed.get(id_, [id_])]
    return renamed


def check_counts(roster: Roster, options: PatientOptions, by_name: Set[str]) -> None:
    """Refuse an id that has more photographs at one visit than one person has."""
    most = options.most_photographs or MOST_PHOTOGRAPHS
    for patient in roster.patients.values():
        settled = [each for each in patient.photographs if not each.unsettled]
        count = max(Counter(each.visit for each in settled).values(), default=0)
        named = [each.source for each in settled if each.source in by_name]
        if count > most or (options.most_photographs is None and _is_a_prefix(patient.id, named)):
            cause = (
                f"The id '{patient.id}' has {count:,} photographs, such as {settled[0].source} and "
                f"{settled[-1].source}, so it seems to stand for several people."
            )
            typed = (
                'Say where the ids are with --name-pattern, as in "*_{patient}_*", with --folders or with '
                f"--patient-column. If they are one person's, add --most-photographs {count}."
            )
            chosen = f"Say where the ids are. If these are one person's, allow {count} for one patient."
            raise OcufedError(Question(cause, "name_pattern", typed, chosen))


def _is_a_prefix(id_: str, sources: list[str]) -> bool:
    """Return whether a short word was taken for the id, while the numbers after it differ: N_101, N_102."""
    numbers = {found[0] for source in sources if (found := re.search(r"[1-9]\d+|\d{3,}", file_stem(source)))}
    return id_.isalpha() and len(id_) <= 3 and len(numbers) > 1
