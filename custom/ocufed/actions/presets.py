"""The task `presets`: the studies that come with Ocufed."""

from dataclasses import dataclass
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.study.loading import preset_files


@dataclass(frozen=True)
class Preset:
    name: str
    text: str
    """The study file."""

    @property
    def summary(self) -> str:
        return self.text.splitlines()[0].removeprefix("# ")


def list_presets() -> list[Preset]:
    return [Preset(name, path.read_text(encoding="utf-8")) for name, path in preset_files().items()]


def find_preset(name: str | None) -> Preset:
    presets = {preset.name: preset for preset in list_presets()}
    if name is None or name not in presets:
        raise OcufedError(f"Name one of the presets: {', '.join(presets)}.")
    return presets[name]


def copy_preset(name: str | None, out: Path) -> Path:
    """Write a preset to the new file `out`, for editing, and return that path."""
    preset = find_preset(name)
    if out.exists():
        raise OcufedError(f"{out} exists already, and was left as it is. Choose another --out.")
    out.write_text(preset.text, encoding="utf-8")
    return out
