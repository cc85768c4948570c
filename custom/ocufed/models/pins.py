"""The exact pretrained weights that the table of backbones means, and their licences."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Pin:
    revision: str
    sha256: str
    licence: str = "Apache-2.0"


PINS = {
    "timm/resnet18.a1_in1k": Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "timm/resnet50.a1_in1k": Pin(
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "facebook/vit-mae-base": Pin(
        "25b184bea5538bf5c4c852c79d221195fdd2778d",
        "479dcef4bd5df06259399027b789f21e9d9a1b79f37155a64176d55bc26fdae8",
        # The hub's card says Apache-2.0, and its makers' own repository the stricter one.
        "CC BY-NC 4.0, which forbids commercial use",
    ),
    "facebook/dinov2-small": Pin(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "facebook/dinov2-with-registers-small": Pin(
        "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
        "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7",
    ),
    "facebook/dinov2-base": Pin(
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
}


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe_weights(name: str, path: Path) -> str:
    """Return the weights' origin, checksum and licence, for a run's record and a model's card.

    The licence is known only if the file is the very one that is pinned.
    """
    digest, pin = sha256_of(path), PINS.get(name)
    if pin and pin.sha256 == digest:
        return f"{name} at revision {pin.revision[:12]}, SHA-256 {digest}, licence {pin.licence}"
    return f"{name[:90]}, not pinned, SHA-256 {digest}, licence unknown"
