"""The task `weights`: pretrained weights for a machine that is offline."""

from collections.abc import Sequence
from pathlib import Path

from ocufed.models.weights import store_weights, weights_names
from site_data_prep.progress import Progress, Step, ignore


def fetch_weights(sources: Sequence[str], out: Path, progress: Progress = ignore) -> dict[str, Path]:
    """Put the weights of these study files, presets or backbones into `out`, and return each one's file."""
    files = {}
    for name in dict.fromkeys(name for source in sources for name in weights_names(source)):
        progress(Step(f"Fetching {name}"))
        files[name] = store_weights(name, out)
    return files
