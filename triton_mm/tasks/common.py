"""What all tasks share: their flags' meaning, their two output streams and their exit status."""

import functools
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from invoke.exceptions import Exit
from invoke.tasks import Task
from rich.console import Console

from triton_mm.errors import InputError
from triton_mm.problem import (
    ACTIVATIONS,
    LAYOUTS,
    PRECISIONS,
    SCALES,
    VIEWS,
    Problem,
    parse_choice,
    parse_dtype,
    parse_shape,
)
from triton_mm.records import to_json

# Markup is off, so that a user's text stays text. Style with rich.text.Text.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

FLAG_HELP = {
    "kernel": "Names, globs such as cuda.*, auto, torch, file.py[:function] or file.cu[:function].",
    "shape": "MxNxK: A is M×K and B is K×N.",
    "dtype": "torch's name, or fp16, bf16, fp32, fp64, fp8.",
    "layout": "nn, nt, tn or tt: A, then B; n is row-major and t a transposed view.",
    "tile": "BMxBNxBK, then any other parameters: 128x256x64:num_warps=8.",
    "precision": "float32 or tf32, for float32 operands.",
    "out_dtype": "The dtype of C.",
    "batch": "How many products one launch computes.",
    "bias": "Add a bias to each row of C.",
    "activation": "relu, gelu, gelu_tanh or silu.",
    "scale": "tensor or row: the scales of int8 and fp8 operands.",
    "view": "dense, sliced (padded rows) or offset (one element into the buffer).",
    "config": "A sweep file, or the name of a shipped one.",
    "out": "Where to write.",
    "json": "Print one JSON object a line, and nothing else.",
}


def task(name: str | None = None, **flag_help: str) -> Callable[[Callable[..., int | None]], Task[Any]]:
    """Makes an Invoke task of a function that returns its exit status. `InputError` becomes status 2.

    Every flag needs a default ("" or False) and a help text: its own here, or the shared one.
    """

    def decorate(function: Callable[..., int | None]) -> Task[Any]:
        @functools.wraps(function)
        def run(*args: Any, **flags: Any) -> None:
            try:
                status = function(*args, **flags)
            except InputError as error:
                raise Exit(f"error: {error}", code=2) from None
            except KeyboardInterrupt:
                raise Exit(code=128 + signal.SIGINT) from None
            except BrokenPipeError:
                # The reader, such as `head`, has gone. Python would complain again when it flushes at exit.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise Exit(code=128 + signal.SIGPIPE) from None
            if status:
                raise Exit(code=status)

        flags = function.__code__.co_varnames[1 : function.__code__.co_argcount]
        texts = FLAG_HELP | flag_help
        return Task(run, name=name, help={flag: texts[flag] for flag in flags}, positional=[], auto_shortflags=False)

    return decorate


def split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def parse_path(text: str) -> Path:
    """A shell leaves the ~ of --out=~/runs as it is. `Path.expanduser` would raise on a name such as ~old."""
    return Path(os.path.expanduser(text))


def parse_count(flag: str, text: str, least: int = 0) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and int(digits) >= least):
        raise InputError(f'--{flag} takes a whole number of at least {least}, not "{text}".')
    return int(digits)


def parse_problems(
    shape: str,
    dtype: str,
    layout: str = "",
    precision: str = "",
    out_dtype: str = "",
    batch: str = "",
    bias: bool = False,
    activation: str = "",
    scale: str = "",
    view: str = "",
) -> list[Problem]:
    """Every combination of the comma-separated flags. An empty flag takes the problem's default."""
    axes: dict[str, list[Any]] = {
        "dtype": [parse_dtype(item) for item in split(dtype)],
        "layout": [parse_choice("layout", item, LAYOUTS) for item in split(layout)],
        "precision": [parse_choice("precision", item, PRECISIONS) for item in split(precision)],
        "out_dtype": [parse_dtype(item) for item in split(out_dtype)],
        "batch": [parse_count("batch", item, least=1) for item in split(batch)],
        "activation": [parse_choice("activation", item, ACTIVATIONS) for item in split(activation)],
        "scale": [parse_choice("scale", item, SCALES) for item in split(scale)],
        "view": [parse_choice("view", item, VIEWS) for item in split(view)],
    }
    if not split(shape) or not axes["dtype"]:
        raise InputError("give a shape and a dtype, such as --shape 512x512x512 --dtype bf16.")
    given = {name: values for name, values in axes.items() if values}
    problems = (
        Problem(*parse_shape(item), bias=bias, **dict(zip(given, values, strict=True)))
        for item in split(shape)
        for values in itertools.product(*given.values())
    )
    return list(dict.fromkeys(problems))


def print_json(records: Iterable[object]) -> None:
    for record in records:
        sys.stdout.write(to_json(record) + "\n")
        sys.stdout.flush()
