import hashlib
import json

import huggingface_hub
import pytest
import timm
import torch
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors.torch import save_file

from ocufed.checks.study import weights_problems
from ocufed.errors import OcufedError
from ocufed.models.backbones import find_backbone
from ocufed.models.hub import pixel_scaling
from ocufed.models.weights import fetch_weights, pretrained_source, starting_weights
from ocufed.recipe import ModelSettings
from ocufed.study.loading import load_study
from small_sites import write_study

NAME = "timm/test_vit.r160_in1k"
BYTES = {"image_mean": [51] * 3, "image_std": [58] * 3}
MODEL = ModelSettings(name="test_vit", size=160)


@pytest.fixture
def checkpoint():
    return timm.create_model("test_vit").state_dict()


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """An empty cache, and a hub that holds the files of `hub["files"]`. No request is made."""
    state = {"files": {}, "requests": [], "error": LocalEntryNotFoundError("no route")}

    def download(name, file, revision=None):
        state["revision"] = revision
        state["requests"].append((name, file, huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY))
        if name not in state["files"]:
            raise state["error"]
        return state["files"][name]

    monkeypatch.delenv("OCUFED_WEIGHTS", raising=False)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "0")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return state


def write(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)
    return path


def test_the_seed_decides_a_random_start_and_the_global_generator_stays():
    model = ModelSettings(name="tiny_cnn", pretrained=False)
    state = torch.get_rng_state()
    first, again, other = (starting_weights(model, "classify", 2, seed) for seed in (5, 5, 6))
    assert torch.equal(torch.get_rng_state(), state)
    assert all(torch.equal(first[key], again[key]) for key in first)
    assert not torch.equal(first["head.weight"], other["head.weight"])
    assert fetch_weights(model) is None


def test_the_command_fills_a_folder_that_works_offline(hub, checkpoint, tmp_path, monkeypatch, invoke):
    hub["files"][NAME] = write(tmp_path / "download", checkpoint)
    study = tmp_path / "study.yaml"
    study.write_text(
        "{name: s, task: {images: fundus}, sites: [a, b], model: {name: tiny_cnn, pretrained: false},"
        " arms: {x: {strategy: fedavg},"
        " y: {strategy: fedavg, model: {name: test_vit, size: 160, pretrained: true}}}}"
    )
    for source in (study, "test_vit"):
        assert invoke("weights", source, "--out", tmp_path / "folder").exit_code == 0
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path / "folder"))
    weights = starting_weights(MODEL, "mae", 2, seed=0)
    assert torch.equal(weights["encoder.trunk.pos_embed"], checkpoint["pos_embed"])
    assert weights["encoder.mean"].flatten().tolist() == list(timm.get_pretrained_cfg("test_vit").mean)
    assert hub["requests"] == [(NAME, "model.safetensors", True)]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("resnet81", "no study file, preset or backbone"),
        ("tiny_cnn", "has no pretrained"),
        ("a.yaml", "a.yaml"),
    ],
)
def test_the_command_names_a_bad_source(source, words, tmp_path, invoke):
    result = invoke("weights", source, "--out", tmp_path / "folder")
    assert result.exit_code == 1 and words in result.output


def test_cached_weights_need_no_request_and_fit_another_size(hub, checkpoint, tmp_path):
    repository = tmp_path / "cache" / "models--timm--test_vit.r160_in1k"
    write(repository / "snapshots" / "abc" / "model.safetensors", checkpoint)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    weights = starting_weights(ModelSettings(name="test_vit", size=64), "classify", 2, seed=0)
    assert weights["encoder.trunk.pos_embed"].shape[1] == 1 + 4 * 4
    assert torch.equal(
        weights["encoder.trunk.blocks.0.attn.qkv.weight"], checkpoint["blocks.0.attn.qkv.weight"]
    )
    assert hub["requests"] == []


@pytest.mark.parametrize(
    ("error", "words"),
    [(LocalEntryNotFoundError("no route"), "ocufed weights"), (EntryNotFoundError("404"), "no other format")],
)
def test_a_failed_download_is_an_error(hub, error, words):
    hub["error"] = error
    with pytest.raises(OcufedError, match=words):
        starting_weights(MODEL, "classify", 2, seed=0)


def test_pinned_weights_come_from_their_revision_and_another_file_is_refused(hub, tmp_path):
    hub["files"]["timm/resnet18.a1_in1k"] = path = write(tmp_path / "download", {"a": torch.zeros(1)})
    with pytest.raises(OcufedError, match="not the pinned file"):
        fetch_weights(ModelSettings())
    assert hub["revision"] == "491b427b45c94c7fb0e78b5474cc919aff584bbf" and not path.exists()


def test_a_file_of_ones_own_under_a_pinned_name_gets_no_licence(tmp_path, monkeypatch):
    path = write(tmp_path / "timm/resnet18.a1_in1k/model.safetensors", {"a": torch.zeros(1)})
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert pretrained_source(ModelSettings()).endswith(f"not pinned, SHA-256 {digest}, licence unknown")


def test_a_folder_without_the_weights_is_an_error_and_nothing_goes_online(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    with pytest.raises(OcufedError, match="are missing"):
        starting_weights(MODEL, "classify", 2, seed=0)
    assert hub["requests"] == []


@pytest.mark.parametrize(
    ("name", "files", "mean"),
    [
        ("facebook/vit-mae-base", {}, [0.485, 0.456, 0.406]),
        ("timm/vit_base_patch16_clip_224.openai", {}, [0.4815, 0.4578, 0.4082]),
        ("own/a", {"preprocessor_config.json": {"image_mean": [0.1] * 3, "image_std": [1] * 3}}, [0.1] * 3),
        ("own/b", {"config.json": {"pretrained_cfg": {"mean": [0.2] * 3, "std": [1] * 3}}}, [0.2] * 3),
        ("own/c", {"preprocessor_config.json": BYTES | {"do_rescale": False}}, [0.2] * 3),
    ],
)
def test_pixels_are_scaled_as_the_weights_want(name, files, mean, checkpoint, tmp_path, monkeypatch):
    path = write(tmp_path / name / "model.safetensors", checkpoint)
    for file, content in files.items():
        path.with_name(file).write_text(json.dumps(content))
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    study = load_study(write_study(tmp_path, model={"name": "test_vit", "size": 160, "pretrained": name}))
    found = starting_weights(study.model, "classify", 2, seed=0)["encoder.mean"].flatten().tolist()
    assert found == pytest.approx(mean, abs=1e-4)
    assert weights_problems(study) == []


def test_weights_of_unknown_scaling_are_refused_and_the_remedy_works_offline(
    hub, checkpoint, tmp_path, monkeypatch
):
    path = write(tmp_path / "own/vit/model.safetensors", checkpoint)
    path.with_name("config.json").write_text('{"hidden_size": 64}')
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    model = {"name": "test_vit", "size": 160, "pretrained": "own/vit"}
    study = load_study(write_study(tmp_path, model=model))
    (problem,) = weights_problems(study)
    assert not problem.warning
    with pytest.raises(OcufedError, match="Nothing says how"):
        starting_weights(study.model, "classify", 2, seed=0)

    advised = path.with_name("preprocessor_config.json")
    assert str(advised) in problem.text
    advised.write_text(json.dumps(BYTES))
    assert "for pixels from 0 to 1" in weights_problems(study)[0].text
    advised.write_text(problem.text[problem.text.index("{") :])
    found = starting_weights(study.model, "classify", 2, seed=0)["encoder.std"].flatten().tolist()
    assert found == pytest.approx([0.229, 0.224, 0.225]) and hub["requests"] == []


def test_a_failed_fetch_of_the_scaling_is_an_error_and_is_tried_again(checkpoint, tmp_path, monkeypatch):
    repository = tmp_path / "cache" / "models--own--vit"
    snapshot, failure = repository / "snapshots" / "abc", [LocalEntryNotFoundError("timed out")]

    def download(name, file, revision=None):
        if file == "model.safetensors":
            write(snapshot / file, checkpoint)
            (repository / "refs").mkdir()
            (repository / "refs" / "main").write_text("abc")
        elif failure:
            raise failure.pop()
        elif file == "config.json" and revision == "abc":
            (snapshot / file).write_text(json.dumps({"mean": [0.2] * 3, "std": [0.3] * 3}))
        else:
            raise EntryNotFoundError("404")
        return snapshot / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    model = MODEL.model_copy(update={"pretrained": "own/vit"})
    with pytest.raises(OcufedError, match=r"could not be fetched \(timed out\).*Write their makers' values"):
        starting_weights(model, "classify", 2, seed=0)
    found = starting_weights(model, "classify", 2, seed=0)["encoder.mean"].flatten().tolist()
    assert found == pytest.approx([0.2] * 3)


def test_the_scaling_of_every_default_of_timm_is_known_offline(tmp_path):
    for name in timm.list_models(pretrained=True):
        backbone = find_backbone(ModelSettings(name=name))
        if backbone.weights:
            assert pixel_scaling(backbone.weights, tmp_path / "absent") == (backbone.mean, backbone.std), name


def test_a_renamed_pickle_is_called_one(checkpoint, tmp_path, monkeypatch):
    torch.save(checkpoint, write(tmp_path / NAME / "model.safetensors", {}))
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    with pytest.raises(OcufedError, match="is a pickle"):
        fetch_weights(MODEL)


def test_a_backbone_of_our_table_takes_other_weights_scaling(tmp_path, monkeypatch):
    name, model = "timm/vit_tiny_patch16_224.augreg_in21k", ModelSettings(name="tiny_vit", pretrained=False)
    trunk = starting_weights(model, "classify", 2, seed=0)
    trunk = {key.removeprefix("encoder.trunk."): each for key, each in trunk.items() if "trunk" in key}
    write(tmp_path / name / "model.safetensors", trunk)
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    weights = starting_weights(model.model_copy(update={"pretrained": name}), "classify", 2, seed=0)
    assert weights["encoder.std"].flatten().tolist() == [0.5] * 3


def test_the_encoder_of_a_checkpoint_with_a_decoder_loads(checkpoint, tmp_path, monkeypatch):
    decoder = {
        name: torch.zeros(3) for name in ("mask_token", "decoder_embed.weight", "decoder_blocks.0.norm1.bias")
    }
    write(tmp_path / NAME / "model.safetensors", checkpoint | decoder)
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    assert torch.equal(
        starting_weights(MODEL, "classify", 2, 0)["encoder.trunk.pos_embed"], checkpoint["pos_embed"]
    )


@pytest.mark.parametrize("fault", ["a tensor short", "only a head", "another network", "cut off"])
def test_faulty_weights_never_become_a_random_start(fault, checkpoint, tmp_path, monkeypatch):
    tensors = {
        "a tensor short": {key: value for key, value in checkpoint.items() if key != "blocks.2.mlp.fc1.bias"},
        "only a head": {"head.bias": checkpoint["head.bias"]},
        "another network": timm.create_model("test_resnet").state_dict(),
        "cut off": checkpoint,
    }[fault]
    path = write(tmp_path / NAME / "model.safetensors", tensors)
    if fault == "cut off":
        path.write_bytes(path.read_bytes()[:-10])
    monkeypatch.setenv("OCUFED_WEIGHTS", str(tmp_path))
    with pytest.raises(OcufedError, match="damaged" if fault == "cut off" else "do not fit test_vit"):
        starting_weights(MODEL, "classify", 2, seed=0)
