"""What a study releases from its sites: which messages may leave, how they are summed, how figures are made.

That is chosen once for a study, here. The server, the sites and the gate ask the release, and not the study.
"""

from ocufed.release.plain import PlainRelease
from ocufed.release.private import PrivateRelease
from ocufed.release.release import Release
from ocufed.study.schema import Study


def release_of(study: Study) -> Release:
    """Return the study's release: private if it names an epsilon, and otherwise plain."""
    return PrivateRelease(study) if study.privacy.epsilon else PlainRelease(study)
