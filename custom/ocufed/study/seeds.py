"""Seeds that follow from their purpose, so that no random state has to be stored or carried."""

import hashlib


def seed_for(*purpose: str | int | None) -> int:
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:4])
