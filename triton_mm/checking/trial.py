"""Runs one trial in this process, in two stages: `prepare` compiles, `judge` runs and verifies."""

from dataclasses import dataclass

import torch

from triton_mm.checking.inputs import GuardedOperands, guard_margin, guarded_operands
from triton_mm.checking.verify import verify_operands
from triton_mm.device import Device
from triton_mm.errors import KernelError
from triton_mm.kernel import Kernel, Launch
from triton_mm.kernels import registry
from triton_mm.operands import Operands
from triton_mm.problem import Tile
from triton_mm.records import Result, Trial


@dataclass
class Prepared:
    trial: Trial
    device: Device
    kernel: Kernel
    tile: Tile  # complete
    guarded: GuardedOperands
    launch: Launch

    @property
    def operands(self) -> Operands:
        return self.guarded.operands


def run_trial(trial: Trial, device: Device) -> Result:
    prepared = prepare(trial, device)
    return prepared if isinstance(prepared, Result) else judge(prepared)


def prepare(trial: Trial, device: Device) -> Prepared | Result:
    """The trial, ready to launch, or its result if it ends here."""
    tile = trial.tile
    try:
        kernel = registry.load(trial.kernel)
        tile = kernel.complete_tile(trial.problem, tile, device)
        kernel.accept(trial.problem, tile, device)
        guarded = guarded_operands(trial.problem, device, trial.seed, guard_margin(trial.problem))
        return Prepared(trial, device, kernel, tile, guarded, kernel.prepare(trial.problem, tile, guarded.operands))
    except KernelError as error:
        return Result.of(trial, tile=tile, backend=device.backend, status=error.status, message=str(error))


def judge(prepared: Prepared) -> Result:
    """Runs the kernel on a poisoned output, and names the fault if the result is wrong."""
    common = {"tile": prepared.tile, "backend": prepared.device.backend}
    try:
        prepared.guarded.reset()
        c = prepared.launch(prepared.operands)
        if c.is_cuda:
            torch.cuda.synchronize()
    except KernelError as error:
        return Result.of(prepared.trial, **common, status=error.status, message=str(error))
    verdict = verify_operands(prepared.trial.problem, prepared.operands, c)
    status, message = ("ok", "") if verdict.ok else ("wrong", str(verdict))
    return Result.of(
        prepared.trial, **common, status=status, fault=verdict.fault, message=message, bound_used=verdict.bound_used
    )
