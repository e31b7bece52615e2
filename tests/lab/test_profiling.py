import json
import os
from pathlib import Path

import pytest

from triton_mm.errors import InputError
from triton_mm.lab import profiling
from triton_mm.problem import Problem
from triton_mm.records import Trial

# Of triton.tiled on 2048³, without the columns that describe the card and the launch.
CAPTURE = Path(__file__).parent / "samples/ncu-h100.csv"


@pytest.fixture
def stand_in_ncu(tmp_path, monkeypatch):
    """Notes its arguments, and prints the real capture."""
    ncu = tmp_path / "ncu"
    ncu.write_text(f'#!/bin/sh\necho "$@" > "$0.arguments"\ncat "{CAPTURE}"\n')
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "ncu.arguments"


def test_a_real_capture_is_boiled_down_and_the_clocks_are_left_alone(stand_in_ncu):
    [found] = profiling.profile(Trial("triton.tiled", Problem(2048, 2048, 2048, "bfloat16")))
    assert (found.function, found.duration_us, found.bank_conflicts) == ("tiled_matmul", 33.312, 14884)
    assert (found.tensor_throughput, found.memory_throughput, found.l2_hit_rate) == (0.5408, 0.1518, 0.8611)
    assert (found.top_stall, round(found.top_stall_share, 2)) == ("dispatch_stall", 0.31)
    assert "--clock-control none" in stand_in_ncu.read_text()


def test_a_counter_that_the_card_lacks_is_no_zero():
    [found] = profiling.parse_counters(CAPTURE.read_text().replace('"54.08"', '"n/a"'))
    assert found.tensor_throughput is None and found.l2_hit_rate == 0.8611


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "not permitted"),
        ("==PROF== Connected\n==ERROR== Failed to initialize the profiler", "It said: ==ERROR== Failed to initialize"),
    ],
)
def test_a_refusal_is_told(output, message):
    with pytest.raises(InputError, match=message):
        profiling.parse_counters(output)


def test_a_missing_ncu_exits_2(run_task, monkeypatch):
    monkeypatch.setattr(profiling.toolchain, "program", lambda name: None)
    status, _, said = run_task("profile")
    assert status == 2 and "no ncu" in said


def test_a_missing_gpu_exits_2(run_task, stand_in_ncu, without_gpu):
    status, _, said = run_task("profile")
    assert status == 2 and "no GPU" in said


@pytest.mark.gpu
def test_a_wrong_kernel_is_not_profiled(run_task, stand_in_ncu, moody):
    status, printed, _ = run_task("profile", kernel=moody, shape="8x8x8", tile="mood=wrong", json=True)
    assert (status, json.loads(printed)["status"]) == (1, "wrong") and not stand_in_ncu.exists()
