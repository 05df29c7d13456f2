"""__itt_av_save, through Intel's static part, read back by NumPy and Pillow."""

import ctypes
import locale
import multiprocessing
import os
import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from PIL import Image

from support.builder import PLUGIN
from support.outside import output_of, require

TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


class Saver:
    """Gives a function that calls av_save in a worker process, with no daemon running."""

    def __init__(self, pool, library):
        self._pool, self._library = pool, library

    def raw(self, data, dimensions, type_, path, order=0, rank=None):
        rank = len(dimensions) if rank is None else rank
        return self.call(_save, self._library, data, rank, dimensions, type_, path, order)

    def call(self, function, *arguments):
        return self._pool.submit(function, *arguments).result()

    def __call__(self, array, path, order=0):
        type_ = TYPES.index(array.dtype.str[1:])
        return self.raw(array.tobytes("CF"[order]), array.shape, type_, path, order)


def _save(library, data, rank, dimensions, type_, path, order):
    dimensions = dimensions and (ctypes.c_int * len(dimensions))(*dimensions)
    path = path and os.fsencode(path)
    return ctypes.CDLL(library).save(data, rank, dimensions, type_, path, order)


@pytest.fixture
def save(build, product, monkeypatch):
    monkeypatch.setenv("INTEL_LIBITTNOTIFY64", product.variables()["INTEL_LIBITTNOTIFY64"])
    library = build("itt/itt_arrays.c", *PLUGIN, *build.itt, name="arrays.so")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        yield Saver(pool, library)


def random_array(rng, type_, rank):
    """An array of random bits, so it has every magnitude, and floats include infinity and NaN."""
    shape = rng.integers(1, 40 if rank < 3 else 4, rank)
    size = np.dtype(type_).itemsize * shape.prod()
    array = np.frombuffer(rng.bytes(size), type_).reshape(shape).copy()
    limits = np.finfo(type_) if type_[0] == "f" else np.iinfo(type_)
    special = [limits.min, limits.max, 0, *[np.inf, -np.inf, np.nan, 0.1] * (type_[0] == "f")]
    for value in special[: rng.integers(len(special) + 1)]:
        array.flat[rng.integers(array.size)] = value
    return array


@pytest.mark.parametrize("type_", TYPES)
def test_numpy_reads_every_csv_back(save, tmp_path, type_):
    rng = np.random.default_rng(TYPES.index(type_))
    for rank in (1, 1, 2, 2, 2, 3, 3, 4, 5, 9):
        array, paths = random_array(rng, type_, rank), [tmp_path / "c.csv", tmp_path / "f.CsV"]
        assert [save(array, path, order) for order, path in enumerate(paths)] == [0, 0]
        assert paths[0].read_bytes() == paths[1].read_bytes()
        table = np.loadtxt(
            paths[0], delimiter=",", dtype="f8" if type_[0] == "f" else type_, ndmin=2
        )
        assert table.shape[1] == (1 if rank == 1 else array.shape[-1])
        with np.errstate(invalid="ignore"):
            assert np.array_equal(table.reshape(array.shape), array, equal_nan=True)


@pytest.mark.parametrize("type_", TYPES)
def test_pillow_opens_every_bmp(save, tmp_path, type_):
    rng = np.random.default_rng(TYPES.index(type_))
    for array in (*(random_array(rng, type_, 2) for _ in range(8)), np.full((3, 5), 7, type_)):
        paths = [tmp_path / "c.bmp", tmp_path / "f.BMP"]
        assert [save(array, path, order) for order, path in enumerate(paths)] == [0, 0]
        assert paths[0].read_bytes() == paths[1].read_bytes()
        with Image.open(paths[0]) as image, np.errstate(invalid="ignore"):
            assert image.mode == "L"
            greys, values = np.asarray(image), array.astype(np.longdouble)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        scaled = (values - low) / (high - low or 1) * 255
        expected = np.nan_to_num(scaled, nan=0, posinf=255, neginf=0)
        assert greys.shape == array.shape
        assert np.abs(greys - expected).max() <= 0.5001


def test_numbers_ignore_the_locale(save, tmp_path):
    # The decimal point of this locale is two bytes long.
    output_of(require("localedef"), "--inputfile=ps_AF", "--charmap=UTF-8", tmp_path / "ps_AF")
    save.call(os.putenv, "LOCPATH", str(tmp_path))
    save.call(locale.setlocale, locale.LC_ALL, "ps_AF")
    assert save.call(locale.nl_langinfo, locale.RADIXCHAR) != "."
    assert save(np.array([[0.1, -1234.5e30, 1 / 3]]), tmp_path / "a.csv") == 0
    assert (tmp_path / "a.csv").read_text() == "0.1,-1.2345e+33,0.33333333333333331\n"


def test_bad_arguments_give_minus_one_and_no_file(save, tmp_path):
    (kept := tmp_path / "kept.csv").write_text("earlier")
    (tmp_path / "folder.csv").mkdir()
    data, huge = bytes(64), 2**31 - 1
    paths = [
        "a.txt",
        "a",
        "csv",
        "a.csv.gz",
        "no/a.csv",
        "folder.csv",
        "x" * 300 + ".csv",
        "x/" * 3000 + "a.csv",
    ]
    results = [
        *(save.raw(data, [2, 2], 0, kept, rank=rank) for rank in (0, -1)),
        *(save.raw(data, [2, 2], type_, kept) for type_ in (-1, 10)),
        *(save.raw(data, shape, 9, kept) for shape in ([0], [2, -2], [huge] * 3)),
        *(save.raw(data, shape, 0, tmp_path / "a.bmp") for shape in ([4], [2, 2, 2], [huge, 2])),
        *(save.raw(data, [2, 2], 0, tmp_path / path) for path in paths),
        save.raw(None, [2, 2], 0, kept),
        save.raw(data, None, 0, kept, rank=1),
        save.raw(data, [2, 2], 0, None),
    ]
    save.call(resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    results.append(save(np.arange(500_000), kept))
    assert set(results) == {-1}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder.csv", "kept.csv"]
    assert kept.read_text() == "earlier"


def test_an_existing_file_is_reached_through_its_link_and_keeps_its_mode(save, tmp_path):
    (real := tmp_path / "real").write_text("earlier")
    real.chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to("real")
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    os.mkfifo(tmp_path / "pipe.csv")
    results = [save(np.arange(2), tmp_path / name) for name in ("link.csv", "loop.csv", "pipe.csv")]
    assert results == [0, -1, -1]
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "0\n1\n",
        0o600,
    )
