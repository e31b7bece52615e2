"""`auto`: whatever `matmul` picks, as a contestant."""

from collections.abc import Iterable
from pathlib import Path

from triton_mm.device import CPU, Device, gpu
from triton_mm.kernel import Binary, Kernel, Launch
from triton_mm.operands import Operands
from triton_mm.problem import Problem, Tile
from triton_mm.runtime.choice import choose


class Auto(Kernel):
    name = "auto"
    family = "triton"
    summary = "the kernel and tile that triton_mm.matmul picks"

    def sources(self) -> Iterable[Path]:
        package = Path(__file__).parents[1]
        return [*package.glob("kernels/*.py"), *package.glob("runtime/*.py")]

    def default_tile(self, problem: Problem, device: Device) -> Tile:
        return choose(problem, device).tile

    def refusal(self, problem: Problem, tile: Tile, device: Device) -> str | None:
        return choose(problem, device).kernel.refusal(problem, tile, device)

    def prepare(self, problem: Problem, tile: Tile, operands: Operands) -> Launch:
        device = gpu(operands.a.device.index) if operands.a.is_cuda else CPU
        return choose(problem, device).kernel.prepare(problem, tile, operands)

    def compile(self, problem: Problem, tile: Tile, device: Device) -> list[Binary]:
        return choose(problem, device).kernel.compile(problem, tile, device)

    def explain(self, problem: Problem, device: Device) -> str:
        return choose(problem, device).explain()


KERNEL = Auto()
