import io
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from triton_mm.checking.matrix_files import load_matrix
from triton_mm.checking.matrix_text import parse_matrix
from triton_mm.checking.saved import verify_files
from triton_mm.errors import InputError

MATRIX = [[1.5, -2.0, 3.0], [4.0, 5.25, -6.0]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 3\n4 5.25 -6\n",
        "\ufeffMatrix A (2 x 3):\r\n\r\n1.5,\t-2, 3,\r\n\r\n4, 5.25, -6,\r\n\r\nDone in 3 ms\r\n",
        "1.5;-2;3\n4;5.25;-6",
        "1,5;-2;3\n4;5,25;-6\n",
        "1,5\t−2\t3\n4\t5,25\t−6\n",
        "A = [1.5 -2 3; 4 5.25 -6];",
        "A =\n\n   1.0e+01 *\n\n 0.15 -0.2 0.3\n 0.4 0.525 -0.6\n",
        "[[ 1.5  -2.\n   3.  ]\n [ 4.    5.25\n  -6.  ]]",
        "tensor([[ 1.5000, -2.0000,  3.0000],\n [ 4.0000,  5.2500, -6.0000]], device='cuda:0',\n dtype=torch.float16)",
        "float a[2][3] = {{1.5f, -2.f, 3.f}, {4.f, 5.25f, -6.f}};",
        "C[2][3]\nrow 0: 1.5 -2 3\nrow 1: 4 5.25 -6\n",
        "# saved by numpy\n1.5e+00 -2.0e+00 3.0e+00\n4.0D0 5.25D0 -6.0D0\n",
        "2 3\n1.5 -2 3\n4 5.25 -6\n",
        ',0,1,2\n0,"1.5",-2,3\n1,4,5.25,-6\n',
        "2×3 Matrix{Float32}:\n 1.5 -2.0 3.0\n 4.0 5.25 -6.0\n",
    ],
)
def test_text_as_people_print_it(text):
    np.testing.assert_allclose(parse_matrix(text.encode(), "a.txt").values, MATRIX)
    np.testing.assert_allclose(parse_matrix(text.encode("utf-16"), "a.txt").values, MATRIX)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n4 5\n6 7 8\n", "ragged: the row on line 2 has 2 numbers"),
        ("1 2 3\n4 5", "cut short"),
        ("[[1, 2], [3, 4", "bracket still open"),
        ("1.250 2.250 3.250\n" * 2 + "1.250 2.250 3.2", "fewer digits"),
        ("[[1, 2, ..., 9],\n [1, 2, ..., 9]]", "in place of most of its values"),
        ("1 2 3\n4 five 6\n", 'line 2: "five" is not a number'),
        ("A:\n1 2\nand B\n3 4\n", "line 3: text in the middle"),
        ("#DIV/0!,2,3,4\n5,6,7,8\n", 'line 1: "#div/0!" is not a number'),
        ("1,(2.5)\n3,4\n", r'"\(2.5\)" is not a number'),
        ("1,5;1.200,5\n2,5;3,5\n", "thousands separators"),
        ("1 2 3\n4 .e5 6\n", '".e5" is not a number'),
        ("[[]] 1", "the first row holds no numbers"),
        ("1.0e+400 *\n1 2\n", "beyond float64"),
        ("nothing here\n", "holds no numbers"),
        ("\0\0\x80?", "neither text"),
    ],
)
def test_damaged_text_names_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_matrix(text.encode(), "a.txt")


def write_text(form):
    return lambda tensor, path: np.savetxt(path, tensor.float().numpy(), fmt=form)


WRITERS = {
    "npy": lambda tensor, path: np.save(path, tensor.numpy()),
    "pt": torch.save,
    "safetensors": lambda tensor, path: save_file({"weight": tensor}, path),
    "fixed.txt": write_text("%.2f"),
    "g.txt": write_text("%.4g"),
    "long.txt": write_text("%.9e"),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_passes_a_right_product_and_names_a_wrong_one(tmp_path, suffix, dtype):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(shape, generator=generator).to(dtype) for shape in ((24, 50), (50, 20)))
    files = []
    for name, tensor in {"a": a, "b": b, "right": a @ b, "wrong": a[:, :48] @ b[:48]}.items():
        files.append(str(tmp_path / f"{name}.{suffix}"))
        WRITERS[suffix](tensor, files[-1])
    assert verify_files(*files[:3]).ok
    assert verify_files(*files[:2], files[3]).fault == "missing-k"


def test_whole_numbers_are_exact(tmp_path):
    for name, text in {"a": "1 2\n3 4", "b": "5 6\n7 8", "right": "19 22\n43 50", "off": "19 22\n43 51"}.items():
        (tmp_path / name).write_text(text)
    a, b, right, off = (str(tmp_path / name) for name in ("a", "b", "right", "off"))
    assert verify_files(a, b, right).ok
    assert verify_files(a, b, off).wrong == 1
    assert verify_files(b, a, right).fault == "swapped-operands"


def test_one_file_may_hold_all_three(tmp_path):
    path = tmp_path / "all.pt"
    torch.save({"A": torch.eye(2), "B": torch.ones(2, 2), "out": torch.ones(2, 2)}, path)
    assert verify_files(str(path), str(path), f"{path}:out").ok
    with pytest.raises(InputError, match=r"3 tensors \(A, B, out\)"):
        load_matrix(str(path), "c")


@pytest.mark.parametrize("suffix", ["npy", "pt", "safetensors"])
def test_a_cut_file_says_so(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    WRITERS[suffix](torch.ones(20, 20), str(path))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short"):
        load_matrix(str(path), "a")


def test_a_name_that_starts_with_a_tilde_need_not_be_a_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~old.txt").write_text("1 2\n")
    assert load_matrix("~old.txt", "a").values.tolist() == [[1, 2]]


class MakesAFile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return io.open, (self.path, "w")


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.pt", torch.save),
        ("a.pt", lambda thing, path: path.write_bytes(pickle.dumps(thing))),
        ("a.npy", lambda thing, path: np.save(path, np.array([thing], dtype=object))),
    ],
)
def test_pickled_code_is_never_run(tmp_path, name, save):
    save(MakesAFile(tmp_path / "ran"), tmp_path / name)
    with pytest.raises(InputError):
        load_matrix(str(tmp_path / name), "a")
    assert not (tmp_path / "ran").exists()
