"""Writes a failing trial as a pytest test."""

import os
import re
from pathlib import Path

import msgspec

from triton_mm.errors import InputError
from triton_mm.kernels import registry
from triton_mm.records import Result, Trial

_HEADING = '"""Written by `triton-mm check --repro`.'


def check_destination(path: Path) -> None:
    """An earlier repro may be replaced, and nothing else."""
    if path.suffix != ".py":
        raise InputError(f'--repro takes a .py file, such as test_repro.py, not "{path}".')
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(_HEADING.encode())):
        raise InputError(f'"{path}" exists and was not written by --repro. Choose another name, or delete it.')


def write_repro(path: Path, failures: list[tuple[Trial, Result]]) -> None:
    check_destination(path)
    tests = "".join(_test(number, trial, result, path.parent) for number, (trial, result) in enumerate(failures, 1))
    imports = "from pathlib import Path\n\n" if "Path(__file__)" in tests else ""
    text = (
        f'{_HEADING} Each test fails until its kernel is mended."""\n\n'
        f"{imports}from triton_mm.testing import Problem, assert_kernel\n{tests}"
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f'cannot write "{path}": {error.strerror}.') from None


def _test(number: int, trial: Trial, result: Result, folder: Path) -> str:
    kernel = repr(trial.kernel)
    if registry.is_file(trial.kernel):
        kernel = f"Path(__file__).resolve().parent / {os.path.relpath(trial.kernel, folder.resolve())!r}"
    fields = ", ".join(f"{name}={value!r}" for name, value in msgspec.to_builtins(trial.problem).items())
    options = {"tile": trial.tile, "seed": trial.seed, "sanitize": "compute-sanitizer" in result.message}
    extra = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    name = re.sub(r"\W", "_", result.fault or result.status)
    return (
        f"\n\ndef test_{number}_{name}():\n    kernel = {kernel}\n    assert_kernel(kernel, Problem({fields}){extra})\n"
    )
