import json
import pickle
import random

import onnx
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ocufed.errors import OcufedError
from ocufed.models.ensemble import load_ensemble
from ocufed.models.model_file import load_model, save_model
from small_sites import write_study


def record_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["ocufed"])


@pytest.mark.parametrize("count", [1, 2, 11])
def test_every_tensor_returns_with_its_shape_and_type(count, model_file, tmp_path):
    _, info = load_model(model_file(threshold=0.1 + 0.2, classes=("sain", "atteint à l'œil")))
    shared = torch.rand(2, 3, 4, 4).to(memory_format=torch.channels_last)
    members = [
        {"steps": torch.tensor(i), "a": shared, "b": shared, "half": torch.rand(3).half()}
        for i in range(count)
    ]
    path, again = tmp_path / "new" / "m.safetensors", tmp_path / "again.safetensors"
    save_model(path, members, info)
    loaded, loaded_info = load_model(path)
    torch.testing.assert_close(loaded, members, rtol=0, atol=0)
    assert loaded_info == info and loaded_info.finding.threshold == 0.1 + 0.2
    save_model(again, loaded, loaded_info)
    assert again.read_bytes() == path.read_bytes()


def test_other_programs_find_plain_keys_and_a_json_record(model_file):
    path = model_file(threshold=0.25)
    assert "head.weight" in load_file(path)
    record = record_of(path)
    assert (record["classes"], record["threshold"]) == (["healthy", "ill"], 0.25)
    assert record["preprocessing"]["method"] == "field_of_view"


def test_no_changed_or_lost_byte_goes_unnoticed(model_file):
    path = model_file()
    whole = path.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    choose = random.Random(0)
    for place in [*choose.sample(range(header - 8), 120), *choose.sample(range(header, len(whole)), 30)]:
        changed = whole[:place] + bytes([whole[place] ^ 1 << choose.randrange(8)]) + whole[place + 1 :]
        for damaged in (changed, whole[:place]):
            path.write_bytes(damaged)
            with pytest.raises(OcufedError, match=r"damaged|not an Ocufed model|newer"):
                load_model(path)


def test_foreign_files_are_named_as_such(tmp_path):
    save_file({"weight": torch.ones(2)}, tmp_path / "other.safetensors")
    torch.save({"weight": torch.ones(2)}, tmp_path / "pickle.pt")
    for name, words in [
        ("other.safetensors", "is not an Ocufed model"),
        ("pickle.pt", "is not an Ocufed model"),
        ("absent", "does not exist"),
        (".", "is a folder"),
    ]:
        with pytest.raises(OcufedError, match=words):
            load_model(tmp_path / name)


def test_every_command_names_the_true_format_of_a_foreign_file(invoke, tmp_path, two_sites):
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu (x) }'
    )
    torch.save({"weight": torch.ones(2)}, tmp_path / "zipped")
    contents = [
        ("sound.onnx", graph.SerializeToString(), "is an ONNX file"),
        ("renamed.safetensors", graph.SerializeToString(), "is an ONNX file"),
        ("model.pt", (tmp_path / "zipped").read_bytes(), "it is a pickle"),
        ("pickle.onnx", pickle.dumps({"weight": 1}), "it is a pickle"),
        ("model.h5", b"\x89HDF\r\n\x1a\n" + bytes(99), "Keras"),
        ("pointer.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("empty.onnx", b"", "is empty"),
    ]
    site, out = two_sites["north"], ("--out", tmp_path / "out")
    for name, content, cause in contents:
        path = tmp_path / name
        path.write_bytes(content)
        commands = [
            ("predict", path, site / "images", *out),
            ("adapt", path, site, "--out", tmp_path / "adapted.safetensors"),
            ("export", path, "--out", tmp_path / "out.onnx"),
            ("job", write_study(tmp_path), "--init", path, *out),
        ]
        if "ONNX" not in cause:
            commands.append(("validate", path, f"--site=north={site}", *out))
        for command in commands:
            result = invoke(*command)
            assert result.exit_code == 1 and cause in result.output, (name, command[0], result.output)
            assert "damaged" not in result.output


def test_a_newer_format_asks_for_a_newer_version(model_file, tmp_path):
    path = model_file()
    record = record_of(path) | {"format_version": 3}
    save_file(load_file(path), tmp_path / "newer", {"ocufed": json.dumps(record)})
    with pytest.raises(OcufedError, match=r"has format 3.*Install a newer"):
        load_model(tmp_path / "newer")


def test_weights_that_cannot_predict_are_refused(model_file, tmp_path):
    (state,), info = load_model(model_file())
    for bias, words in [
        (torch.zeros(3), "not those of a tiny_cnn"),
        (torch.full((2,), torch.nan), "not finite"),
    ]:
        save_model(tmp_path / "bad", [state | {"head.bias": bias}], info)
        with pytest.raises(OcufedError, match=words):
            load_ensemble(tmp_path / "bad")
