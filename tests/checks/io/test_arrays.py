import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.checks.io.arrays import convert, save
from lastbit.checks.io.tensors import load, read_file
from lastbit.core.errors import InputError
from lastbit.core.formats import BF16, C64, C128, E4M3, E5M2, F16, F32, FORMATS, find
from lastbit.oracles.numbers.rounding import round_bits

VALUES = [[1.0, -2.0, 0.5], [3.0, -0.0, 96.0]]

DUMPS = {
    "as it is": lambda x: x,
    "Fortran": np.asfortranarray,
    "unsigned": lambda x: x.view(f"u{x.itemsize}"),
    "signed": lambda x: x.view(f"i{x.itemsize}"),
    "big-endian bits": lambda x: x.view(f"u{x.itemsize}").astype(f">u{x.itemsize}"),
    "widened": lambda x: x.astype(np.float32),
    "big-endian widened": lambda x: x.astype(np.float32).astype(">f8"),
}


@pytest.mark.parametrize("fmt", [BF16, F16, E4M3, E5M2])
@pytest.mark.parametrize("dump", DUMPS)
def test_narrow_formats_as_people_dump_them(tmp_path, fmt, dump):
    clean = np.array(VALUES, fmt.dtype)
    np.save(tmp_path / "x.npy", DUMPS[dump](clean))
    np.savez_compressed(tmp_path / "x.npz", DUMPS[dump](clean))
    for name in ("x.npy", "x.npz"):
        got = convert(read_file(tmp_path / name, fmt), fmt, exact=True)
        assert (got.dtype, got.shape, got.tobytes()) == (fmt.dtype, (2, 3), clean.tobytes())


@pytest.mark.parametrize("fmt", [fmt for fmt in FORMATS if fmt is not C128 and not fmt.padding])
def test_safetensors(tmp_path, fmt):
    clean = np.array([[1, 0, 1]], fmt.dtype)
    safetensors.numpy.save_file({"x": clean, "other": np.zeros(0)}, tmp_path / "x.safetensors")
    got = read_file(tmp_path / "x.safetensors", None, "x")
    assert (got.dtype, got.shape, got.tobytes()) == (fmt.dtype, (1, 3), clean.tobytes())


@pytest.mark.parametrize("fmt", [fmt for fmt in FORMATS if fmt is not C128 and not fmt.padding])
def test_safetensors_reads_each_dtype_that_is_written(tmp_path, fmt):
    data = {
        "odd": np.ones(3, "B"),
        "x": np.array([[1, 2, 1], [4, 1, 1]]).astype(fmt.dtype).T,
        "none": np.ones(0),
    }
    save(tmp_path / "x.safetensors", data)
    theirs = safetensors.numpy.save({name: x.copy() for name, x in data.items()})
    ours = (tmp_path / "x.safetensors").read_bytes()
    assert dict(safetensors.deserialize(ours)) == dict(safetensors.deserialize(theirs))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_arrays(tmp_path, shape):
    np.save(tmp_path / "x.npy", np.ones(shape, ">f8"))
    got = convert(read_file(tmp_path / "x.npy", None), BF16)
    assert (got.shape, got.tobytes()) == (shape, np.ones(shape, BF16.dtype).tobytes())


def test_what_is_saved_is_read_by_the_libraries(tmp_path):
    data = {"a": np.float32(VALUES).T, "b": np.array([1], E5M2.dtype), "c": np.array(1 + 2j)}
    for name in ("x.npz", "x.safetensors"):
        save(tmp_path / name, data, "a note")
        assert load(tmp_path / name).note() == "a note"
    with np.load(tmp_path / "x.npz") as file:
        assert (file["a"].T.tolist(), file["b"].tobytes(), file["c"]) == (VALUES, b"\x3c", 1 + 2j)
    with safetensors.safe_open(tmp_path / "x.safetensors", "numpy") as file:
        assert (file.get_tensor("a").T.tolist(), file.get_tensor("c").tolist()) == (VALUES, [1, 2])


def test_conversion_rounds_once():
    assert convert(np.array([1 + 2**-8 + 2**-30]), BF16).view(np.uint16) == 0x3F81
    assert convert(np.array(2**60 + 2**36 + 1), F32) == 2**60 + 2**37
    assert convert(np.array([1 + 2j]), C64).tobytes() == np.complex64(1 + 2j).tobytes()


@settings(derandomize=True, max_examples=400)
@given(st.sampled_from([E4M3, E5M2, BF16, F16, F32]), st.floats(allow_nan=False) | st.floats(-500, 500))
def test_conversion_agrees_with_exact_rounding(fmt, value):
    assert convert(np.array([value]), fmt).view(fmt.raw) == round_bits(value, fmt)


@pytest.mark.parametrize(
    ("array", "fmt"),
    [
        (np.float32([1, 1.001]), BF16),
        (np.float16([1, 1.001]), BF16),
        (np.float64([1, 1e300]), F32),
        (np.float64([1, 1e-300]), F32),
        (np.complex128([1, complex(np.nan, 0.1)]), C64),
        (np.int64([1, 2**60 + 1]), F32),
        (np.uint64([1, 2**64 - 1]), find("f64")),
        (np.float64([1, 2**63]), find("i64")),
        (np.float64([1, 1.5]), find("i32")),
        (np.float64([1, np.nan]), find("i32")),
        (np.int64([1, -1]), find("u64")),
        (np.int64([1, 2]), find("bool")),
    ],
)
def test_exact_conversion_changes_no_value(array, fmt):
    with pytest.raises(InputError, match=r"element \[1\]"):
        convert(array, fmt, exact=True)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = np.array([Trap(tmp_path / "sprung")])
    np.save(tmp_path / "objects.npy", trap)
    np.savez(tmp_path / "objects.npz", trap)
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(trap))
    for name, cause in (
        ("objects.npy", "pickled"),
        ("objects.npz", "pickled"),
        ("pickle.npy", "is a pickle"),
    ):
        with pytest.raises(InputError, match=cause):
            load(tmp_path / name).read()
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [
        ("<f8", (10**12,), "beyond the limit"),
        ("<f8", (1000,), "needs 8,000"),
        ("<f8", (-1,), "no shape"),
        ("<U2", (1,), "not supported"),
        ([("a", "<i2")], (4,), "not supported"),
    ],
)
def test_a_header_is_not_trusted(tmp_path, descr, shape, cause):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    (tmp_path / "x.npy").write_bytes(file.getvalue() + bytes(8))
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "x.npy")


def test_an_archive_is_measured_before_it_is_unpacked(tmp_path):
    np.save(small := io.BytesIO(), np.ones(2))
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("x.npy", small.getvalue() + bytes(100_000))
    with pytest.raises(InputError, match="100,016 bytes of data"):
        load(tmp_path / "x.npz").read()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    save(tmp_path / name, {"x": np.float32(VALUES)})
    whole = (tmp_path / name).read_bytes()
    for size in range(0, len(whole), 3):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(InputError):
            load(tmp_path / name)
