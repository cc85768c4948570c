"""The task of `ocufed site key`: the line by which other sites approve this site's key."""

from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.federation.kit.folder import Kit
from ocufed.updates.keys import fingerprint_of


def peer_line(kit_folder: Path) -> str:
    """Return the site's name and its key's fingerprint, as an entry of another site's `policy.peers`."""
    kit = Kit.at(kit_folder)
    if kit.role != "client":
        raise OcufedError(f"{kit.folder} is the server's kit, which adds no noise. Give a site's kit.")
    return f"{kit.name}: {fingerprint_of(kit.certificate('client.crt'))}"
