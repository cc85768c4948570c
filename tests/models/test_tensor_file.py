import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from safetensors import safe_open

from ocufed.stored.tensor_file import write_tensors

TYPES = st.sampled_from(
    ["bool", "int8", "uint8", "uint16", "int64", "uint64", "float16", "float32", "float64"]
)
ARRAYS = arrays(TYPES, array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.dictionaries(st.text(min_size=1, max_size=5), ARRAYS | ARRAYS.map(np.transpose), max_size=5), st.text()
)
def test_the_library_reads_back_what_was_written(tmp_path_factory, written, note):
    path = tmp_path_factory.mktemp("tensors") / "new" / "file"
    write_tensors(path, written, {"note": note})
    with safe_open(path, "numpy") as file:
        assert file.metadata() == {"note": note} and set(file.keys()) == set(written)
        for name, array in written.items():
            np.testing.assert_array_equal(file.get_tensor(name), array, strict=True)


def test_the_bytes_depend_on_neither_the_order_of_the_arrays_nor_their_layout_in_memory(tmp_path):
    weights, count = np.arange(6, dtype=np.float32).reshape(2, 3), np.array(7)
    write_tensors(tmp_path / "a", {"weights": weights, "count": count}, {"note": "é"})
    write_tensors(tmp_path / "b", {"count": count, "weights": np.asfortranarray(weights)}, {"note": "é"})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_metadata_whose_order_would_vary_is_refused(tmp_path):
    with pytest.raises(ValueError, match="one key"):
        write_tensors(tmp_path / "file", {}, {"a": "1", "b": "2"})


def test_the_file_is_as_readable_as_any_other(tmp_path):
    write_tensors(tmp_path / "tensors", {"a": np.ones(1)}, {})
    (tmp_path / "other").touch()
    assert (tmp_path / "tensors").stat().st_mode == (tmp_path / "other").stat().st_mode
