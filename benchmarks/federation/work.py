"""The work that the bare loop and both peers do. It is described by the JSON file named in OCUFED_BENCHMARK.

The networks are Ocufed's plain torch modules, so that all four contenders train the very same model.
"""

import json
import math
import os
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from ocufed.models.networks import build_network
from ocufed.recipe import FinetuneFit, ModelSettings

SPEC = json.loads(Path(os.environ["OCUFED_BENCHMARK"]).read_text())
SITES = sorted(SPEC["train"])
FIT = SPEC["fit"]
CLASSIFIES = SPEC["method"] == "classify"
TUNING = FinetuneFit(**FIT) if "head_lr" in FIT else None


def note(**facts):
    with (Path(SPEC["out"]) / "notes.jsonl").open("a") as file:
        file.write(json.dumps(facts | {"time": time.time()}) + "\n")


def network(start=False):
    made = build_network(ModelSettings(**SPEC["model"]), SPEC["method"], 2, TUNING)
    if start:
        made.load_state_dict(load_file(SPEC["start"]))
    return made.to(SPEC["device"], memory_format=torch.channels_last)


def optimizer_for(model):
    trained = [each for each in model.parameters() if each.requires_grad]
    return torch.optim.AdamW(trained, FIT["lr"], weight_decay=FIT["weight_decay"], fused=True)


def _loss(model, images, targets):
    images = images.to(SPEC["device"], memory_format=torch.channels_last, non_blocking=True)
    with torch.autocast(SPEC["device"], torch.bfloat16, enabled=SPEC["bfloat16"]):
        if not CLASSIFIES:
            return model(images, FIT["mask_ratio"])
        return functional.cross_entropy(model(images), targets.to(SPEC["device"]))


def train(model, optimizer, batches, number):
    """Round `number`, from 1: one epoch, on a cosine over all rounds."""
    model.train()
    for step, (images, targets) in enumerate(batches):
        progress = (number - 1 + step / len(batches)) / FIT["rounds"]
        optimizer.param_groups[0]["lr"] = FIT["lr"] * (1 + math.cos(math.pi * progress)) / 2
        optimizer.zero_grad()
        _loss(model, images, targets).backward()
        if TUNING:
            torch.nn.utils.clip_grad_norm_(model.parameters(), TUNING.clip_norm)
        optimizer.step()


@torch.no_grad()
def validate(model, batches):
    model.eval()
    return sum(_loss(model, images, targets).item() for images, targets in batches) / max(len(batches), 1)


def note_update(model, number):
    note(round=number, sent=sum(tensor.nbytes for tensor in model.state_dict().values()))


@torch.no_grad()
def test(model, batches_of):
    """Every site's test images, and the external site's AUC."""
    model.eval()
    for site, rows in SPEC["test"].items():
        scores = [model(images.to(SPEC["device"])).softmax(1)[:, 1].cpu() for images, _ in batches_of(rows)]
        if site not in SITES:
            note(auc=roc_auc_score([target for _, target in rows], torch.cat(scores)))
