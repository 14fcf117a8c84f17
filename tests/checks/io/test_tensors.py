"""Only the array that is asked for is read, and a file that is something else is refused with what it is."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from lastbit.checks.io import tensors
from lastbit.checks.io.literals import claimed_format, parse_argument, read_array
from lastbit.checks.io.tensors import load, read_file
from lastbit.cli.main import main
from lastbit.core.errors import InputError
from lastbit.core.formats import BF16, E4M3, F16, F32, F64, find

X = np.linspace(-3, 3, 24, dtype="f")
WRITERS = {
    "x.npz": lambda path, arrays: np.savez(path, **arrays),
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "x.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def status(line):
    return main(line.split())


def literal(text, fmt):
    return read_array(parse_argument(text), fmt, Path())


@pytest.mark.parametrize("name", WRITERS)
def test_a_small_array_in_a_large_file_costs_little(name):
    WRITERS[name](name, {"large": np.zeros(2**21, "f"), "small": X})
    literal(f"{name}:small", F32)
    (small, fmt), most = peak(
        lambda: (literal(f"{name}:small", F32), claimed_format(parse_argument(f"{name}:large"), Path()))
    )
    assert (small.tolist(), fmt) == (X.tolist(), F32) and most < 2**20


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_a_large_array_is_converted_in_blocks(name, order):
    x = np.random.default_rng(0).standard_normal((1000, 2001)).astype(">f4", order)
    (np.save if name == "x.npy" else np.savez)(name, x)
    got, most = peak(lambda: literal(name, BF16))
    assert got.tobytes() == x.astype("f").astype(BF16.dtype).tobytes()  # from float32, ml_dtypes rounds once
    assert most < got.nbytes + 2**22


def test_a_wrong_value_far_into_a_file_is_named_by_its_place():
    x = np.ones((400, 300), order="F")
    x[7, 299] = 0.5
    np.save("x.npy", x)
    with pytest.raises(InputError, match=r"element \[7, 299\], 0.5, is no int32"):
        literal("x.npy", find("i32"))


def test_an_array_outlives_its_file():
    np.save("x.npy", x := np.arange(300_000, dtype="f"))
    got = read_file(Path("x.npy"), None)
    Path("x.npy").write_bytes(b"")
    assert np.array_equal(got, x) and got.flags.writeable and got.flags.aligned


def test_a_result_may_replace_its_input():
    np.save("x.npy", x := np.arange(70_000, dtype="f"))
    assert status("run add x.npy x.npy --impl numpy --limit 0 --out x.npy") == 0
    assert np.array_equal(np.load("x.npy"), 2 * x)


def test_an_array_of_an_unknown_dtype_blocks_no_other():
    np.savez("x.npz", words=np.array(["a"]), objects=np.array([{}]), x=X)
    with zipfile.ZipFile("x.npz", "a") as archive:
        archive.writestr("notes.txt", "no array")
    entries = {
        "new": {"dtype": "F3_E1M1", "shape": [8], "data_offsets": [0, 3]},
        "x": {"dtype": "F32", "shape": [24], "data_offsets": [3, 99]},
    }
    header = json.dumps(entries).encode()
    Path("x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(3) + X.tobytes())
    for name, other in (("x.npz", "words"), ("x.safetensors", "new")):
        assert literal(f"{name}:x", F32).tolist() == X.tolist()
        with pytest.raises(InputError, match=f"{name}: {other}: arrays of dtype .* are not supported"):
            literal(f"{name}:{other}", F32)


def test_a_changed_byte_in_an_npz_is_found():
    np.savez("x.npz", x=np.zeros(200_000, "f"))
    data = bytearray(Path("x.npz").read_bytes())
    data[len(data) // 2] = 1
    Path("x.npz").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        load(Path("x.npz")).read()


def test_the_names_in_a_file_are_read_again_only_once_it_changes(monkeypatch):
    reads, real = [], tensors._npz
    monkeypatch.setattr(tensors, "_npz", lambda *args: reads.append(1) or real(*args))
    for count, value in enumerate([1, 2], 1):
        np.savez("x.npz", x=np.float32([value]))
        os.utime("x.npz", (count, count))
        assert ([literal("x.npz", F32).item() for _ in range(3)], len(reads)) == ([value] * 3, count)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(name):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(name, pickle.dumps([1.0]))

    return written(write)


def tarred(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("x.npy"))


NOISE = np.random.default_rng(0).bytes(200_000)
MARKED = [
    ("torch.save", zipped("model/data.pkl")),
    ("torch.save", pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2)),
    ("pickle", pickle.dumps(X)),
    ("pickle", pickle.dumps([1.5, 2.5], 2)),
    ("pickle", pickle.dumps(NOISE)),
    (".npy file", written(lambda file: np.save(file, X))),
    (".npz archive", written(lambda file: np.savez(file, x=X))),
    ("safetensors file", safetensors.numpy.save({"x": X})),
    ("zip archive", zipped("x.csv")),
    ("tar archive", written(tarred)),
    ("gzip", gzip.compress(X.tobytes())),
    ("gzip", gzip.compress(NOISE)),
    ("bzip2", bz2.compress(X.tobytes())),
    ("xz", lzma.compress(X.tobytes())),
    ("Zstandard", bytes.fromhex("28b52ffd2003190000") + b"abc"),
    ("HDF5", b"\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08\0" + bytes(80)),
    ("GGUF", b"GGUF" + struct.pack("<IQQ", 3, 291, 19) + bytes(40)),
    ("Git LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 96\n"),
    ("HTML", b"<!DOCTYPE html>\n<html><body>Not found</body></html>\n"),
]
TEXTS = [
    written(lambda file: np.savetxt(file, X)),
    written(lambda file: np.savetxt(file, X.reshape(4, 6), "%g", ",", "\r\n", "a,b,c,d,e,f")),
    b"1.0 2.0 3.0 4.0\n",
    b"1.5, 2.5, -3.25, 4.0",
    b"[[1, 2], [3, 4]]",
    "1,5;2,5\r\n3,5;4,5\r\n".encode("utf-16"),
]


@pytest.mark.parametrize(("kind", "data"), MARKED, ids=[kind for kind, _ in MARKED])
def test_a_file_under_another_suffix_is_refused_with_what_it_is(kind, data, capsys):
    for suffix in (".bin", ".dat", ".npy", ".npz", ".safetensors", ".pt"):
        (path := Path(f"x{suffix}")).write_bytes(data)
        if suffix[1:] not in kind:
            with pytest.raises(InputError, match=f"it is .*{kind}"):
                read_file(path, E4M3)
    for line in ("validate x.bin", "report x.bin", "judge x.bin x.dat", "run scatter 1 1 1 --ir x.bin"):
        assert status(line) == 2 and kind in capsys.readouterr().err


@pytest.mark.parametrize("zipped", [True, False])
def test_what_torch_saves_is_known(zipped):
    torch = pytest.importorskip("torch")
    torch.save(torch.ones(3), "x.bin", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=r"it is a torch\.save archive"):
        read_file(Path("x.bin"), E4M3)


@pytest.mark.parametrize("fmt", [E4M3, BF16, F32, F64], ids=str)
def test_text_is_no_raw_numbers(fmt):
    prose = [b"These are not the numbers that you want.", b"Segmentation fault\n"] * (fmt.bits > 8)
    for text in TEXTS + prose:
        Path("x.dat").write_bytes(text)
        with pytest.raises(InputError, match=r"it is (JSON )?text, and not raw numbers"):
            read_file(Path("x.dat"), fmt)


def test_a_table_under_a_title_is_text_too():
    Path("x.dat").write_bytes(b"Report: weights\nMade by: someone\n\nname,value\nfirst,1.5\n")
    with pytest.raises(InputError, match="it is text"):
        read_file(Path("x.dat"), E4M3)


def test_an_empty_file_is_an_array_only_with_a_shape():
    for name in ("x.npy", "x.npz", "x.safetensors", "x.bin"):
        Path(name).touch()
        with pytest.raises(InputError, match="it is empty"):
            read_file(Path(name), F32)
    assert literal("{file: x.bin, shape: [2, 0]}", F32).shape == (2, 0)


def test_the_outputs_of_a_kernel_are_refused_likewise(capsys):
    assert status("export sqrt --inputs typical --samples 1 --shape 4 --out in.bin") == 0
    Path("out.bin").write_bytes((b"1.5\n2.0\n" * 999)[: Path("in.bin").stat().st_size])
    assert status("judge in.bin out.bin") == 2 and "it is text" in capsys.readouterr().err


@pytest.mark.parametrize("fmt", [E4M3, find("u8"), F16, F32, F64], ids=str)
def test_honest_numbers_may_look_like_anything_short_of_that(fmt):
    rng = np.random.default_rng(fmt.bits)
    magic = [
        b"PK\3\4",
        b"\x1f\x8b\x08\0",
        b"\x80\2",
        b"\x80\4\x95",
        b"GGUF",
        b"BZh9",
        b"\x28\xb5\x2f\xfd",
        b"{",
    ]
    magic += [b"\xff\xfe", b"<html>", b"\x7fELF", b"MZ", b"PAR1", b"%PDF", b"\x10\0\0\0\0\0\0\0{"]
    rests = [bytes(256), X.tobytes() * 3, rng.bytes(256)]
    honest = [(start + rest)[:256] for start in magic for rest in rests]
    honest += [b"A" * 64, b"ABCDEFGH" * 8, b"0123456789012345", b"<<<<====" * 4, b" " * 16]
    honest += [rng.integers(32, 127, size, "B").tobytes() for size in (8, 16, 64, 4096) for _ in range(10)]
    honest += [rng.standard_normal(n).astype(fmt.dtype).tobytes() for n in (1, 2, 4, 9) for _ in range(25)]
    for data in honest:
        Path("x.bin").write_bytes(data)
        assert read_file(Path("x.bin"), fmt).tobytes() == data
