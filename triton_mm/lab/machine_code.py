"""Reads a compiled kernel's resources and instructions, with the cuobjdump that comes inside Triton."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from triton_mm.errors import InputError
from triton_mm.kernel import Binary

_OPCODE = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", re.MULTILINE)
_MATRIX_INSTRUCTIONS = (("tcgen05", r"UTC\w*MMA"), ("wgmma", "[HIQB]GMMA"), ("mma", "[HIDQOB]MMA"))
_LOAD_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}
_LOAD_NAMES = {"LDG": "plain", "LD": "plain", "LDGSTS": "cp.async"}


@dataclass(frozen=True)
class Resources:
    registers: int
    stack_bytes: int
    static_shared_bytes: int


def resources(binary: Binary) -> Resources:
    usage = _cuobjdump(binary, "-res-usage").partition(f"Function {binary.function}:")[2]
    if not (found := re.search(r"REG:(\d+) STACK:(\d+) SHARED:(\d+)", usage)):
        raise InputError(f"cuobjdump gives no resources for {binary.function}. A newer Triton may be able to read it.")
    return Resources(*map(int, found.groups()))


def sass(binary: Binary) -> str:
    """The function's machine code, without its encoding."""
    listing = _cuobjdump(binary, "-sass", "-fun", binary.function)
    lines = (re.sub(r"\s*/\* 0x[0-9a-f]{16} \*/", "", line) for line in listing.splitlines())
    return "".join(f"{line}\n" for line in lines if line.strip())


def opcodes(listing: str) -> Counter[str]:
    return Counter(_OPCODE.findall(listing))


def matrix_instruction(counts: Counter[str]) -> str:
    """What does the multiplying: tcgen05, wgmma or mma on tensor cores, else DFMA, FFMA, HFMA2 or IMAD."""
    stems: Counter[str] = Counter()
    for opcode, count in counts.items():
        if opcode != "HFMA2.MMA":  # how the compiler loads a constant
            stems[opcode.partition(".")[0]] += count
    for name, pattern in _MATRIX_INSTRUCTIONS:
        if any(re.fullmatch(pattern, stem) for stem in stems):
            return name
    return next((stem for stem in ("DFMA", "FFMA", "HFMA2", "FMUL", "DMUL") if stems[stem]), "IMAD")


def global_loads(counts: Counter[str]) -> tuple[str, int]:
    """How the operands are loaded, and the bytes that a thread takes at a time.

    That is the narrowest kind of load that carries a fair share of the bytes, since one slow operand is enough.
    """
    if any(opcode.startswith(("UTMALDG", "UBLKCP")) for opcode in counts):
        return "tma", 16
    carried: Counter[tuple[int, str]] = Counter()
    for opcode, count in counts.items():
        stem, *modifiers = opcode.split(".")
        if stem in _LOAD_NAMES:
            width = next((_LOAD_BYTES[modifier] for modifier in modifiers if modifier in _LOAD_BYTES), 4)
            carried[width, _LOAD_NAMES[stem]] += width * count
    major = [load for load, size in carried.items() if size >= min(carried.total() / 5, max(carried.values()))]
    width, name = min(major, default=(0, "none"))
    return name, width


def _cuobjdump(binary: Binary, *flags: str) -> str:
    from triton import knobs

    # cuobjdump looks for nvdisasm on PATH.
    path = os.pathsep.join([str(Path(knobs.nvidia.nvdisasm.path).parent), os.environ.get("PATH", "")])
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.cubin)
        file.flush()
        command = [knobs.nvidia.cuobjdump.path, *flags, file.name]
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PATH": path})
    if done.returncode:
        raise InputError(
            f"cuobjdump cannot read {binary.function}: {done.stderr.strip()} "
            "Point TRITON_CUOBJDUMP_PATH and TRITON_NVDISASM_PATH at the tools of a newer CUDA."
        )
    return done.stdout
