import json
import random

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ocufed.errors import OcufedError
from ocufed.models.ensemble import load_ensemble
from ocufed.models.model_file import load_model, save_model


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
    assert loaded_info == info and loaded_info.threshold == 0.1 + 0.2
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


def test_a_newer_format_asks_for_a_newer_version(model_file, tmp_path):
    path = model_file()
    record = record_of(path) | {"format_version": 2}
    save_file(load_file(path), tmp_path / "newer", {"ocufed": json.dumps(record)})
    with pytest.raises(OcufedError, match=r"has format 2.*Install a newer"):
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
