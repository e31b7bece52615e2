import json

import pytest

from triton_mm.problem import Problem
from triton_mm.runtime import table
from triton_mm.runtime.choice import choose

pytestmark = pytest.mark.gpu

# Copies a right product through a Triton kernel, unless its mood says otherwise.
RISKY = """\
import torch, triton, triton.language as tl

@triton.jit
def copy(source, target, reach, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offs + reach, tl.load(source + offs))

first = []

def matmul(a, b, out, mood="right", take=0):
    if mood == "remembers":
        if a.is_cuda and not first:
            first.append(a @ b)
        c = first[0] if a.is_cuda else a @ b
    else:
        c = a @ b
    copy[(out.numel() // 256,)](c, out, 1 << 44 if mood == "illegal" else 0, BLOCK=256)
"""


def records(printed):
    return [json.loads(line) for line in printed.splitlines()]


def test_an_illegal_address_costs_one_trial_and_a_memory_wins_nothing(run_task, tmp_path):
    (tmp_path / "risky.py").write_text(RISKY)
    tiles = "mood=right,mood=illegal,mood=right:take=1,mood=remembers,mood=right:take=2"
    flags = {"kernel": tmp_path / "risky.py", "shape": "128x128x64", "tile": tiles, "seconds": 0.01}
    status, printed, _ = run_task("bench", **flags, json=True)
    found = {(record["tile"]["mood"], record["tile"]["take"]): record for record in records(printed)}
    assert status == 1 and len(found) == 5
    assert all(found["right", take]["status"] == "ok" and found["right", take]["speedup"] for take in range(3))
    assert "illegal" in found["illegal", 0]["message"] and found["illegal", 0]["time_us"] is None
    assert (found["remembers", 0]["status"], found["remembers", 0]["time_us"]) == ("wrong", None)


def test_matmul_runs_what_tune_found(run_task, device):
    tiles = "64x64x32,32x64x32,256x256x256:num_stages=8"
    status, printed, _ = run_task("tune", kernel="triton.grouped", shape="256x256x256", tile=tiles, json=True)
    winner, *losers = records(printed)
    assert status == 0 and winner["winner"] and sorted(loser["status"] for loser in losers) == ["ok", "unsupported"]
    assert device.name in table.location().read_text()
    choice = choose(Problem(256, 256, 256, "bfloat16"), device)
    assert (choice.kernel.name, choice.tile) == ("triton.grouped", winner["tile"])
