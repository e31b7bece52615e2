"""Turns a spec into trials with complete tiles. Workers load the kernels, since a user's file may crash on import."""

import contextlib
import hashlib
import itertools
import platform
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

import triton_mm
from triton_mm.device import Device
from triton_mm.errors import InputError, KernelError, suggest
from triton_mm.kernels import registry
from triton_mm.lab.runs import RunInfo, key
from triton_mm.lab.spec import Spec
from triton_mm.lab.sweep_file import refuse_too_many
from triton_mm.lab.workers import Pool
from triton_mm.problem import Problem, Tile
from triton_mm.records import Trial

_IMPORT_LIMIT_S = 120


@dataclass(frozen=True)
class Plan:
    trials: list[Trial]  # problem by problem, each once
    names: dict[Problem, str | None]
    info: RunInfo


@dataclass(frozen=True)
class _Survey:
    fingerprint: str
    # For each problem, the default tile and then any others. None: the kernel does not load, as its trials will say.
    tiles: list[list[Tile]] | None


def make_plan(pool: Pool, spec: Spec, task: str, tiles: Iterable[Tile] = ()) -> Plan:
    """`tiles` take the place of the spec's, in each kernel that has their parameters.

    For `tune`, a kernel that is given no tiles gets its whole tile space.
    """
    names, tiles = spec.problems(), list(tiles)
    problems = list(names)
    surveys = {}
    asked: dict[str, list[Tile]] = {}
    for kernel in spec.kernels:
        search = task == "tune" and not tiles and kernel not in spec.tiles
        surveys[kernel] = survey = _ask_about(pool, kernel, problems, search)
        known = _parameters(survey)
        if tiles:
            asked[kernel] = [tile for tile in tiles if known is None or tile.keys() <= known.keys()] or [{}]
        elif not search:
            asked[kernel] = list(spec.tiles_of(kernel))
            _check_grids(kernel, spec, known)
    for tile in tiles:
        if not any(tile in taken for taken in asked.values()):
            known = {name: value for survey in surveys.values() for name, value in (_parameters(survey) or {}).items()}
            name = next((name for name in tile if name not in known), next(iter(tile)))
            raise InputError(f'{", ".join(spec.kernels)}: there is no tile parameter "{name}". {suggest(name, known)}')
    refuse_too_many(len(problems) * sum(map(len, asked.values())))

    trials = {}
    for index, problem in enumerate(problems):
        for kernel, survey in surveys.items():
            default, *space = survey.tiles[index] if survey.tiles else [{}]
            for tile in asked.get(kernel) or [default, *space]:
                trial = Trial(kernel, problem, default | tile)
                trials[key(trial)] = trial
    refuse_too_many(len(trials))
    info = RunInfo(
        task=task,
        spec=msgspec.to_builtins(spec),
        commit=_commit(),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        fingerprints={kernel: survey.fingerprint for kernel, survey in surveys.items()},
        **pool.call(_machine, pool.device),
    )
    return Plan(list(trials.values()), names, info)


def _ask_about(pool: Pool, kernel: str, problems: list[Problem], search: bool) -> _Survey:
    limit_s = max(pool.timeout_s, _IMPORT_LIMIT_S) + len(problems) / 20
    try:
        return pool.call(_survey, kernel, problems, pool.device, search, timeout_s=limit_s)
    except KernelError:
        path = Path(kernel if Path(kernel).is_file() else kernel.rpartition(":")[0])
        return _Survey(hashlib.sha256(path.read_bytes() if path.is_file() else b"").hexdigest()[:16], None)


def _survey(name: str, problems: list[Problem], device: Device, search: bool) -> _Survey:
    kernel = registry.load(name)
    tiles = [
        [kernel.default_tile(problem, device), *(kernel.tile_space(problem, device) if search else ())]
        for problem in problems
    ]
    return _Survey(kernel.fingerprint(), tiles)


def _parameters(survey: _Survey) -> Tile | None:
    if survey.tiles is None:
        return None
    return dict(itertools.chain.from_iterable(tiles[0].items() for tiles in survey.tiles))


def _check_grids(kernel: str, spec: Spec, known: Tile | None) -> None:
    if known is None:
        return
    where = f'[tiles."{Path(kernel).name}"]'
    for grid in spec.tiles.get(kernel, ()):
        for name, values in grid.items():
            if name not in known:
                raise InputError(f'unknown key "{name}" in {where}. {suggest(name, known)}')
            for value in values:
                if isinstance(value, str) and not isinstance(known[name], str) and not registry.is_file(kernel):
                    raise InputError(f'"{name}" in {where} takes numbers, not "{value}". Remove the quotes.')


def _machine(device: Device) -> dict[str, Any]:
    import torch
    import triton

    versions = {
        "triton_mm": triton_mm.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "cuda": torch.version.cuda or "none",
    }
    machine: dict[str, Any] = {"backend": device.backend, "versions": versions}
    if device.backend == "gpu":
        card = torch.cuda.get_device_properties(device.index)
        # The clock is in kHz, and memory moves data on both of its edges.
        machine |= {"gpu": device.name, "bandwidth_gbs": card.memory_clock_rate * card.memory_bus_width // 4_000_000}
    return machine


def _commit() -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    return None
