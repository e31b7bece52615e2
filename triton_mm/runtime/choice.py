"""Picks a kernel and a tile for a problem, with no tuning."""

from dataclasses import dataclass

from triton_mm.device import CPU, Device, gpu
from triton_mm.kernel import Kernel, Launch
from triton_mm.kernels import registry
from triton_mm.problem import Problem, Tile, format_tile
from triton_mm.runtime import table


@dataclass(frozen=True)
class Choice:
    kernel: Kernel
    tile: Tile
    reason: str

    def explain(self) -> str:
        return f"auto picks {self.kernel.name} with tile {format_tile(self.tile)}: {self.reason}"


def choose(problem: Problem, device: Device) -> Choice:
    if tuned := table.lookup(problem, device):
        return Choice(registry.load(tuned[0]), tuned[1], "it won in the tuned table.")
    kernel = registry.load("triton.grouped")
    return Choice(kernel, kernel.default_tile(problem, device), "it takes every problem.")


def prepare_best(problem: Problem, operands) -> Launch:
    choice = choose(problem, gpu(operands.a.device.index) if operands.a.is_cuda else CPU)
    return choice.kernel.prepare(problem, choice.tile, operands)
