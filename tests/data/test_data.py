import tracemalloc

import numpy as np
import pytest
import torch

from pth2trt.pipeline.config.files import data_files
from pth2trt.pipeline.data import batches
from support.repos import refusal


def read(repo, data, inputs=None, **dims):
    return list(batches(repo.config(data=data, inputs=inputs or {"x": ["n", 4]}, dims=dims or {"n": [1, 4, 8]})))


def rows(count, width=4):
    return np.arange(count * width, dtype=np.float64).reshape(count, width)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("count", "dim", "expected"),
    [
        (7, [1, 4, 8], [(0, 7)]),
        (10, [1, 4, 8], [(0, 4), (4, 8), (8, 10)]),
        (10, 4, [(0, 4), (4, 8), (6, 10)]),
        (5, [2, 8, 8, 2], [(0, 4), (3, 5)]),
    ],
)
def test_rows_are_cut_into_calls_and_none_is_lost(repo, save, order, count, dim, expected):
    save(repo / "d.npz", x=np.asarray(rows(count), order=order), labels=np.arange(count))
    got = read(repo, "d.npz", n=dim)
    assert [feed["x"].tolist() for feed in got] == [rows(count)[a:b].tolist() for a, b in expected]
    assert all(feed["x"].dtype == np.float32 and feed["x"].flags.writeable for feed in got)


def test_inputs_with_no_batch_axis_are_shared(repo):
    np.savez(repo / "d.npz", x=rows(3), camera=np.eye(3), gain=2)
    got = read(repo, "d.npz", {"x": [1, 4], "camera": [3, 3], "gain": []})
    assert [(f["x"][0, 0], f["camera"].trace(), f["gain"].tolist()) for f in got] == [(0, 3, 2), (4, 3, 2), (8, 3, 2)]


def test_an_extra_axis_holds_one_call_in_each_row(repo):
    np.savez(repo / "d.npz", x=rows(3), gain=[5, 6, 7], camera=np.zeros((3, 2, 2)))
    got = read(repo, "d.npz", {"x": ["n", 4], "gain": [], "camera": [2, 2]})
    assert [(f["x"].tolist(), f["gain"].tolist()) for f in got] == [([rows(3)[n].tolist()], 5 + n) for n in range(3)]


@pytest.mark.parametrize("data", ["set", "set/*.npz", "set\\**\\*.npz", ["set/2.npz", "set/10.npz"]])
def test_folders_globs_and_lists(repo, data):
    np.savez(repo / "set/10.npz", x=rows(1)[0])
    np.savez(repo / "set/2.npz", rows(2))
    repo.write("set/README.txt", "not data")
    repo.write("set/._2.npz", "what macOS leaves")
    assert [feed["x"].shape for feed in read(repo, data)] == [(2, 4), (1, 4)]
    assert [path.name for path in data_files(repo.config(data=data))] == ["2.npz", "10.npz"]


def test_memory_does_not_grow_with_the_file(repo):
    np.savez(repo / "d.npz", x=np.ones((200, 10_000), np.float32))
    config = repo.config(data="d.npz", inputs={"x": [2, 10_000]})
    tracemalloc.start()
    assert sum(1 for _ in batches(config)) == 100
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (repo / "d.npz").stat().st_size / 4


@pytest.mark.parametrize(
    ("arrays", "inputs", "said"),
    [
        ({"images": rows(2)}, {"image": ["n", 4]}, "rename `images` to `image`"),
        ({"x": rows(2, 5)}, None, "has shape [2, 5], but the input is [n, 4] with n from 1 to 8"),
        ({"x": np.ones((2, 8, 8, 3))}, {"x": ["n", 3, 8, 8]}, "channels come last"),
        ({"x": rows(2)}, {"x": [4, 4]}, "too few samples: 2, and the smallest batch takes 4"),
        ({"x": rows(0)}, None, "holds no samples"),
        ({"x": rows(9), "y": rows(10)}, {"x": ["n", 4], "y": ["n", 4]}, "`x` has 9, `y` has 10"),
        ({"x": rows(2), "y": rows(3)}, {"x": ["n", 4], "y": ["n", 4]}, "disagree about a dimension"),
        ({"x": rows(2) * np.nan}, None, "holds NaN"),
        ({"x": rows(2) + 0.5}, {"x": {"shape": [2, 4], "dtype": "int64"}}, "holds 0.5, which int64 cannot"),
        ({"x": rows(2) - 1}, {"x": {"shape": [2, 4], "dtype": "uint8"}}, "holds -1.0, which uint8 cannot"),
        ({"x": rows(2) * 1e5}, {"x": {"shape": [2, 4], "dtype": "half"}}, "which float16 cannot"),
        ({"x": np.array([None])}, None, "pickled Python objects"),
        ({"x": np.full((1, 4), "a")}, None, "but the input is float32"),
    ],
)
def test_arrays_that_do_not_fit(repo, arrays, inputs, said):
    np.savez(repo / "d.npz", **arrays)
    assert said in refusal(read, repo, "d.npz", inputs)


@pytest.mark.parametrize("count", [5, 9])
def test_batches_keep_to_the_constraints(repo, count):
    keys = {"data": "d.npz", "inputs": {"x": ["n", "t"]}, "dims": {"n": [1, 4, 8], "t": [1, 2, 30]}}
    config = repo.config(**keys, constraints=["n * t <= 20"])
    np.savez(repo / "d.npz", x=rows(count, 10))
    assert [len(feed["x"]) for feed in batches(config)] == [2] * (count // 2) + [1]
    np.savez(repo / "d.npz", x=rows(1, 25))
    assert "n=1, t=25, which breaks the constraint `n * t <= 20`" in refusal(list, batches(config))


def test_nan_can_be_allowed(repo):
    np.savez(repo / "d.npz", x=[[1, np.nan, 2, 3]])
    (feed,) = read(repo, {"files": "d.npz", "allow_nan": True})
    assert np.isnan(feed["x"]).tolist() == [[False, True, False, False]]


def test_files_that_cannot_be_read(repo):
    np.savez(repo / "d.npz", x=rows(8))
    whole = (repo / "d.npz").read_bytes()
    damaged = {
        "cut short": whole[:200],
        "Bad CRC": whole[:300] + b"\1" + whole[301:],
        "Git LFS": b"version https://git-lfs.github.com/spec/v1",
        "not an .npz file": b"1,2,3",
    }
    for said, contents in damaged.items():
        (repo / "d.npz").write_bytes(contents)
        assert said in refusal(read, repo, "d.npz")
    assert "did you mean d.npz?" in refusal(read, repo, "e.npz")
    assert "matches no .npz files" in refusal(read, repo, "e*.npz")
    repo.write("empty/notes.txt", "")
    assert "holds no .npz files and no images" in refusal(read, repo, "empty")


@pytest.mark.parametrize(
    "body",
    [
        "yield a, b",
        "yield [a.requires_grad_(), b.bfloat16(), 'label']",
        "yield {'y': b.numpy(), 'x': a.tolist()}",
        "yield {'y': b, 'x': a}, 'label'",
        "yield collections.namedtuple('Pair', 'y x')(b, a)",
        "return {'x': a, 'y': b}",
        "return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(a, b), batch_size=2)",
    ],
)
def test_what_a_callable_may_give(repo, body):
    code = f"import collections, torch\ndef make(n):\n    a, b = torch.ones(n, 4), torch.zeros(n)\n    {body}"
    repo.write("data.py", code)
    (feed,) = read(repo, {"factory": "data.py:make", "args": [2]}, {"x": ["n", 4], "y": ["n"]})
    assert feed["x"].tolist() == [[1] * 4] * 2 and feed["y"].tolist() == [0, 0]


@pytest.mark.parametrize("item", ["[a, b], {'k': 3}", "a, b, 3", "{'feats': (a, b), 'meta': {'k': 3}}"])
def test_nested_inputs(repo, item):
    repo.write("data.py", f"import numpy\ndef make():\n    a, b = numpy.ones(2), numpy.zeros(2)\n    yield {item}")
    (feed,) = read(repo, "data.py:make", {"feats.0": [2], "feats.1": [2], "meta.k": []})
    assert {name: array.tolist() for name, array in feed.items()} == {"feats.0": [1, 1], "feats.1": [0, 0], "meta.k": 3}


def test_a_random_callable_repeats_and_leaves_the_generators_alone(repo):
    code = """
        import random, numpy, torch
        def make():
            for _ in range(2):
                yield torch.rand(1, 4) + numpy.random.rand() + random.random()
    """
    repo.write("data.py", code)
    before = torch.get_rng_state()
    first, second = ([feed["x"].tolist() for feed in read(repo, "data.py:make")] for _ in range(2))
    assert first == second and first[0] != first[1] and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("yield 1 / 0", "data.py:2: data.py:make raised ZeroDivisionError"),
        ("return []", "yielded no batches"),
        ("pass", "returned NoneType"),
        ("yield {'image': 1}", "has the keys image, but the inputs are x"),
    ],
)
def test_a_callable_that_fails(repo, body, said):
    repo.write("data.py", f"def make():\n    {body}")
    assert said in refusal(read, repo, "data.py:make")
