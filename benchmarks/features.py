"""How fast a site computes dr-fast's features, from the file to the cache, against this machine's own limit.

The limit is the time of their matrix products at the rate of one large product. The inputs are random.
"""

import tempfile
import time
from pathlib import Path
from unittest import mock

import click
import cv2
import numpy as np
import pandas as pd
import torch

from ocufed import load_study
from ocufed.site.memory import reusing_memory
from ocufed.study.planner import plan_study
from ocufed.study.schema import Compute
from ocufed.training import features
from ocufed.training.device import choose_device
from ocufed.training.start import fresh_weights

TOKENS, WIDTH, BLOCKS, PATCH = 577, 384, 12, 3 * 14 * 14
FLOP = 2 * TOKENS * WIDTH * (BLOCKS * (12 * WIDTH + 2 * TOKENS) + PATCH)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def limit():
    square = torch.randn(2048, 2048)
    return FLOP / (2 * 2048**3) * min(seconds(lambda: square @ square) for _ in range(3))


def an_image(study, weights, rows, device, precision):
    with tempfile.TemporaryDirectory() as folder, reusing_memory():
        chosen = choose_device(Compute(device=device, precision=precision))
        cache = features.FeatureCache(study.model, weights, {"site": Path(folder)}, chosen, lambda: None)
        cache.of(rows[:2])
        return seconds(lambda: cache.of(rows[2:])) / (len(rows) - 2)


@click.command(help=__doc__)
@click.option("--images", default=32, show_default=True, help="For a GPU, give hundreds.")
@click.option("--repeats", default=3, show_default=True)
def main(images, repeats):
    study = load_study("dr-fast")
    weights = fresh_weights(study, plan_study(study).steps[0], pretrained=False)
    cases = [("cpu", "float32")] + [("cpu", "bfloat16")] * choose_device(Compute(device="cpu")).bfloat16
    cases += [("cuda", "float32"), ("cuda", "bfloat16")] * torch.cuda.is_available()
    random, results = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        rows = pd.DataFrame({"site": "site", "path": [f"{folder}/{i}.jpg" for i in range(images + 2)]})
        for path in rows["path"]:
            cv2.imwrite(path, cv2.resize(random.integers(0, 255, (64, 64, 3), np.uint8), (512, 512)))
        for _ in range(repeats):
            found = {"limit": limit()} | {" ".join(c): an_image(study, weights, rows, *c) for c in cases}
            with mock.patch.object(features, "use_fast_kernels"):
                found["cpu float32, as in 0.1.0"] = an_image(study, weights, rows[:34], "cpu", "float32")
            if torch.cuda.is_available():
                with mock.patch.object(features, "_IMAGES_AT_ONCE_ON_A_GPU", 1):
                    found["cuda float32, one at a time"] = an_image(study, weights, rows, "cuda", "float32")
            results.append(found)
    table = pd.DataFrame(results)
    ratios = table.div(table["limit"], axis=0)
    click.echo(f"{FLOP / 1e9:.1f} GFLOP an image, {torch.get_num_threads()} threads")
    click.echo(pd.DataFrame({"seconds": table.median(), "to the limit": ratios.median()}).round(3))


if __name__ == "__main__":
    main()
