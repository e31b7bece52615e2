import json
from pathlib import Path

import pytest
from invoke.context import Context
from invoke.exceptions import Exit

from triton_mm.tasks import explain
from triton_mm.tasks.tiles import tiles
from triton_mm.trace.tile import PrintedTile, Trace

LOG = str(Path(__file__).parents[1] / "trace/captures/gpu-2x2-blocks.log.gz")


def records(capfd):
    return [json.loads(line) for line in capfd.readouterr().out.splitlines()]


def test_both_kernels_bring_a_tiny_value_back_exactly(capfd):
    tiles(Context(), kernel="triton.tiled,cuda.shared", shape="3X3X3", fill="1e-7", program="1,1", step="1", json=True)
    found = records(capfd)
    assert [(tile["kernel"], tile["name"]) for tile in found] == [
        (kernel, name) for kernel in ("triton.tiled", "cuda.shared") for name in ("a", "b", "acc")
    ]
    for kernel, a in ("triton.tiled", found[0]), ("cuda.shared", found[3]):
        assert a == {
            "kernel": kernel,
            "program": [1, 1],
            "step": 1,
            "name": "a",
            "values": [[1.0000000116860974e-07, 0], [0, 0]],
            "missing": 0,
            "origin": [2, 2],
            "mask": [[True, False], [False, False]],
            "dtype": "float32",
        }


def test_a_log_shows_all_programs_unless_one_is_picked(capfd):
    tiles(Context(), log=LOG, json=True)
    assert [tile["program"] for tile in records(capfd)] == [[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]]
    tiles(Context(), log=LOG, program="(1, 0)", json=True)
    assert [tile["values"] for tile in records(capfd)] == [[[9, 10], [13, 14]]]


def test_a_tilde_that_the_shell_left_means_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "run.log").write_text("pid (0, 0, 0) idx () x: 5\n")
    tiles(Context(), log="~/run.log", html="~/page.html")
    assert (tmp_path / "page.html").is_file()


def test_an_explainer_prints_one_record_and_none_of_its_kernels_output(capfd):
    explain.print_(Context(), shape="2x3", json=True)
    assert [record["rebuilt"] for record in records(capfd)] == [[[1, 2, 3], [4, 5, 6]]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"shape": "512x512x512", "program": "all"}, "--program ROW,COL or --step N"),
        ({"shape": "4x0x4"}, "has no tiles"),
        ({"shape": "99999x99999x4"}, "too big to trace"),
        ({"shape": "4x4x4,8x8x8"}, "one problem at a time"),
        ({"program": "2,0"}, "runs from 0,0 to 1,1"),
        ({"program": "1"}, "Write ROW,COL"),
        ({"step": "2"}, "runs from 0 to 1"),
        ({"tile": "block_m=0.5"}, "positive whole numbers"),
        ({"fill": "oens"}, 'Did you mean "ones"'),
        ({"kernel": "torch"}, "torch prints no tiles"),
        ({"html": "/no/such/folder/page.html"}, "a folder that exists"),
        ({"log": LOG, "html": LOG}, "would overwrite"),
        ({"log": LOG, "shape": "4x4x4"}, "--log runs no kernel"),
        ({"log": LOG, "step": "1"}, "Its steps: 0."),
        ({"log": str(Path(LOG).with_name("record.py"))}, "no lines from tl.device_print"),
    ],
)
def test_bad_input_exits_2(flags, message):
    with pytest.raises(Exit) as raised:
        tiles(Context(), **flags)
    assert raised.value.code == 2
    assert message in raised.value.message


def test_kernels_that_differ_exit_1_and_keep_stdout_for_records(monkeypatch, capfd):
    def printed(request, value):
        tile = PrintedTile(kernel=request.kernel, program=(0, 0), step=0, name="a", values=[[1, value]], missing=0)
        return request, Trace(request.kernel, [tile], backend="cpu")

    monkeypatch.setattr("triton_mm.tasks.tiles.capture_together", lambda requests: list(map(printed, requests, (2, 3))))
    with pytest.raises(Exit) as raised:
        tiles(Context(), kernel="triton.tiled,cuda.shared", json=True)
    out, err = capfd.readouterr()
    assert raised.value.code == 1
    assert [json.loads(line)["differs_at"] for line in out.splitlines()] == [[0, 1], [0, 1]]
    assert "first difference: program 0,0, step 0, a[0, 1]" in err
