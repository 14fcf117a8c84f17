from pathlib import Path

import numpy as np
import pytest
from lastbit.checks.io.literals import claimed_format, parse_argument, read_operand
from lastbit.core.errors import InputError
from lastbit.core.formats import BF16, C64, F32


def read(text, fmt=F32, folder=Path()):
    return read_operand(parse_argument(text), fmt, folder)


@pytest.mark.parametrize(
    ("text", "fmt", "expected"),
    [
        ("-1.5", F32, np.float32(-1.5)),
        ("-.inf", F32, np.float32("-inf")),
        ("0x1.ap0", F32, np.float32(1.625)),
        ("0x1.aa", F32, np.float32(1.6640625)),
        ("[[1, '2'], [3, 1/4]]", F32, np.float32([[1, 2], [3, 0.25]])),
        ("[1,5]", F32, np.float32([1, 5])),
        ("[[1,2], [3,4]]", F32, np.float32([[1, 2], [3, 4]])),
        ("[1.5,2, 3]", F32, np.float32([1.5, 2, 3])),
        ("[]", F32, np.float32([])),
        ("[[], []]", F32, np.zeros((2, 0), np.float32)),
        ("{values: [], shape: [0, 3]}", F32, np.zeros((0, 3), np.float32)),
        ("{values: 1, shape: 1000}", F32, np.ones(1000, np.float32)),
        ("{bits:0x3f80}", BF16, np.array(1, BF16.dtype)),
        ("{bits: [0x3f80, 0xc000]}", BF16, np.array([1, -2], BF16.dtype)),
        ("[2, {bits: 0x3f800000}]", F32, np.float32([2, 1])),
        ("[{re: 1, im: {bits: 0x40000000}}, {im: 3}, 4]", C64, np.complex64([1 + 2j, 3j, 4])),
        ("{values: 2, dtype: f32}", C64, np.float32(2)),
        ("[0, 2]", None, np.int64([0, 2])),
        ("{values: [0, 2], dtype: u8}", None, np.uint8([0, 2])),
    ],
)
def test_forms(text, fmt, expected):
    array = read(text, fmt)
    assert (array.dtype, array.shape, array.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_a_compound_keeps_its_kind():
    assert {kind: x.tolist() for kind, x in read("{vector:[1,2]}").items()} == {"vector": [1, 2]}


def test_a_layout_places_the_elements():
    array = read("{values: [[1, 2], [3, 4]], layout: {strides: [-1, 3], offset: 1}}")
    assert (array.tolist(), array.strides) == ([[1, 2], [3, 4]], (-4, 12))


def test_files(tmp_path):
    np.save(tmp_path / "a.npy", np.float64([0.1]))
    np.savez(tmp_path / "two.npz", x=np.float32([1]), i=np.int16([2]))
    np.float32([1, 2, 3, 4]).tofile(tmp_path / "a.bin")
    assert read("a.npy", F32, tmp_path).tobytes() == np.float32(0.1).tobytes()
    assert read("two.npz:i", None, tmp_path).dtype == np.int16
    assert read("two.npz:x", C64, tmp_path).tobytes() == np.complex64(1).tobytes()
    assert read("{file: a.bin, shape: [2, 2]}", F32, tmp_path).tolist() == [[1, 2], [3, 4]]
    assert claimed_format(parse_argument("two.npz:x"), tmp_path) is F32
    assert claimed_format(parse_argument("[1, 2i]"), tmp_path) is C64
    assert claimed_format(parse_argument("[1, inf]"), tmp_path) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[1, 2], [3]]", "ragged"),
        ("[[1, 2], 3]", "ragged"),
        ("[1, [2]]", "ragged"),
        ("[1,5, 2,5]", "decimal commas"),
        ("[1,000, 7]", "thousands"),
        ("[1 2]", "with commas"),
        ("[1, 2", "broken YAML"),
        ("{vectr: [1]}", "did you mean 'vector'"),
        ("[{vector: [1]}]", "on its own"),
        ("{bits: 0x1ffffffff}", "too many bits"),
        ("{bits: 12}", "no bit pattern"),
        ("{re: 1, im: 2}", "complex dtype"),
        ("{values: 1, bits: 0x1}", "exactly one"),
        ("{values: 1, values: 2}", "duplicate key"),
        ("{values: [1, 2], shape: [3]}", "do not fill"),
        ("{values: 0, shape: [1000000, 1000000]}", "beyond the limit"),
        ("{values: [1, 2], layout: {strides: [0]}}", "different values in one place"),
        ("{values: [1, 2], layout: {strides: [1e15]}}", "spreads over"),
        ("absent.npy", "absent.npy: there is no such file"),
        ("model.pt", "no such file"),
        ("[" * 40 + "]" * 40, "at most 32 axes"),
        pytest.param("[" * 100_000, "nest", id="deep"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
