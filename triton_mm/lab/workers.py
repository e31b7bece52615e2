"""A pool of long-lived worker processes, in which a crash or a hang costs one trial.

With GPUs, each has one worker that runs one trial at a time, and the other cores compile ahead of them. With none, each
core runs trials. The parent itself needs neither torch nor a CUDA context.
"""

import contextlib
import heapq
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeVar

import msgspec

from triton_mm.device import Device
from triton_mm.errors import InputError, KernelError
from triton_mm.lab import forkserver, jobs
from triton_mm.lab.process import Worker
from triton_mm.lab.spec import DEFAULT_TIMEOUT_S
from triton_mm.records import Result, Trial

T = TypeVar("T")

_COMPILE_LIMIT_S = 900  # compiling does not count towards a trial's time, but a compiler can loop for ever too
_MOST_CPU_RUNNERS = 8
_COMPILER = re.compile("/triton/(compiler|backends|runtime/build)|cpp_extension|importlib")  # in a stack


class _Lane:
    """A place for one worker, filled again whenever its worker dies."""

    def __init__(self, device: Device | None) -> None:
        self.device = device  # None: it only compiles
        self.busy = False
        self._worker: Worker | None = None

    def worker(self) -> Worker:
        if self._worker is None or not self._worker.alive:
            self._worker = Worker()
            self._worker.call(jobs.move_in, self.device)
        return self._worker

    def interrupt(self) -> None:
        if self._worker:
            self._worker.interrupt()

    def close(self) -> None:
        if self._worker:
            self._worker.close()


class Pool:
    """`with Pool() as pool: results = list(pool.run(trials))`. Workers stay warm from one call to the next.

    It uses every visible GPU of `device`'s model: by default that of the first GPU, or else the CPU.
    """

    def __init__(
        self, device: Device | None = None, timeout_s: float = DEFAULT_TIMEOUT_S, cores: int | None = None
    ) -> None:
        forkserver.start()
        self.timeout_s = timeout_s
        self._cores = cores or len(os.sched_getaffinity(0))
        self._wanted = device
        self._runners: list[_Lane] = []
        self._compilers: list[_Lane] = []
        self._devices: list[Device] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lanes = [*self._runners, *self._compilers]
        for lane in lanes:
            lane.interrupt()
        for lane in lanes:
            lane.close()

    @property
    def devices(self) -> list[Device]:
        if not self._devices:
            self._open()
        return self._devices

    @property
    def device(self) -> Device:
        return self.devices[0]

    def call(self, function: Callable[..., T], *arguments: object, timeout_s: float = _COMPILE_LIMIT_S) -> T:
        """Runs a module's function in the first device's worker, between runs. It may raise `Crashed` or `TimedOut`."""
        if not self._devices:
            self._open()
        return self._runners[0].worker().call(function, *arguments, timeout_s=timeout_s)

    def run(self, trials: Iterable[Trial]) -> Iterator[Result]:
        """Verifies each trial, and yields the results in the trials' order."""
        early: dict[int, Result] = {}
        due = 0
        for index, result in self.as_completed(list(trials)):
            early[index] = result
            while due in early:
                yield early.pop(due)
                due += 1

    def as_completed(
        self, trials: Sequence[Trial], race_s: float | None = None, enough: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[int, Result]]:
        """Yields each trial's index and result as it comes, and starts no more once `enough` says so.

        With `race_s`, a trial that is right on a GPU then races torch for that long.
        """
        schedule = _Schedule(len(trials), compiled=self.device.backend == "cpu", enough=enough)
        outcomes: queue.SimpleQueue[tuple[int, Result] | BaseException | None] = queue.SimpleQueue()

        def compile_ahead(lane: _Lane) -> None:
            while (index := schedule.next_to_compile(lane)) is not None:
                # Whatever goes wrong here does so again when the trial runs, and is reported then.
                with contextlib.suppress(KernelError, InputError):
                    self._patiently(lane.worker(), jobs.compile_trial, trials[index], self.device)
                schedule.compiled(lane, index)

        def run_trials(lane: _Lane) -> None:
            with contextlib.suppress(KernelError):
                lane.worker().call(jobs.warm_up, timeout_s=_COMPILE_LIMIT_S)
            while (index := schedule.next_to_run(lane)) is not None:
                result = self._run_one(lane, trials[index], race_s)
                lane.busy = False
                outcomes.put((index, result))
            outcomes.put(None)

        def guarded(work: Callable[[_Lane], None], lane: _Lane) -> None:
            try:
                work(lane)
            except BaseException as error:
                outcomes.put(error)

        runners, compilers = self._runners[: len(trials)], self._compilers[: len(trials)]
        threads = {lane: threading.Thread(target=guarded, args=(run_trials, lane), daemon=True) for lane in runners}
        for lane in compilers:
            threads[lane] = threading.Thread(target=guarded, args=(compile_ahead, lane), daemon=True)
        for thread in threads.values():
            thread.start()
        try:
            for _ in runners:
                while (outcome := outcomes.get()) is not None:
                    if isinstance(outcome, BaseException):
                        raise outcome
                    yield outcome
        finally:
            schedule.stop()
            for lane, thread in threads.items():
                cut_short = lane.busy
                while thread.is_alive():
                    if cut_short:
                        lane.interrupt()
                    thread.join(0.05)
                if cut_short:
                    lane.close()
                lane.busy = False

    def _open(self) -> None:
        first = _Lane(self._wanted or Device("", "unknown", 0, 0, 0, 0))
        self._runners = [first]
        try:
            self._devices = first.worker().call(jobs.find_devices, self._wanted)
            first.device = self._devices[0]
        except KernelError as error:
            raise InputError(f"no worker process can run here: {error}") from None
        if self.device.backend == "gpu":
            self._runners += [_Lane(device) for device in self._devices[1:]]
            self._compilers = [_Lane(None) for _ in range(max(1, self._cores - len(self._runners)))]
        else:
            self._runners += [_Lane(self.device) for _ in range(min(self._cores, _MOST_CPU_RUNNERS) - 1)]

    def _run_one(self, lane: _Lane, trial: Trial, race_s: float | None) -> Result:
        assert lane.device
        tile = trial.tile
        try:
            worker = lane.worker()
            result = self._patiently(worker, jobs.prepare, trial, lane.device)
            if not isinstance(result, Result):
                tile, began = result, time.monotonic()
                result = worker.call(jobs.judge, timeout_s=self.timeout_s, stuck=_unless_compiling(worker))
                if result.status == "ok" and race_s is not None and lane.device.backend == "gpu":
                    # However slow the kernel is, a race launches it about ten times.
                    limit_s = self.timeout_s + 2 * race_s + 12 * (time.monotonic() - began)
                    result = worker.call(jobs.time_trial, trial, result, lane.device, race_s, timeout_s=limit_s)
        except KernelError as error:
            outcome = {"backend": lane.device.backend, "status": error.status, "message": str(error)}
            return Result.of(msgspec.structs.replace(trial, tile=tile), **outcome)
        if result.status != "ok" and not _is_sound(worker, result):
            worker.close()
        return result

    def _patiently(self, worker: Worker, job: Callable[[Trial, Device], T], trial: Trial, device: Device) -> T:
        """Runs a job that compiles, which may take long. A user's own host code may not."""
        began, sightings = time.monotonic(), 0

        def stuck() -> bool:
            nonlocal sightings
            sightings = sightings + 1 if _in_users_code(worker.stack(), trial.kernel) else 0
            return sightings == 2 or time.monotonic() - began > _COMPILE_LIMIT_S

        return worker.call(job, trial, device, timeout_s=max(self.timeout_s, 2), stuck=stuck)


def _unless_compiling(worker: Worker) -> Callable[[], bool]:
    """A user's kernel may compile on its first launch. It then gets a whole period in which it did not."""
    began, was_compiling = time.monotonic(), False

    def stuck() -> bool:
        nonlocal was_compiling
        excused, was_compiling = was_compiling, bool(_COMPILER.search(worker.stack()))
        return not (excused or was_compiling) or time.monotonic() - began > _COMPILE_LIMIT_S

    return stuck


def _in_users_code(stack: str, kernel: str) -> bool:
    path = kernel.rpartition(".py")[0]
    inner, found, _ = stack.partition(f'"{path}.py"')
    return bool(path and found) and not _COMPILER.search(inner)


def _is_sound(worker: Worker, last: Result) -> bool:
    """Whether a worker can be trusted with another trial after this one."""
    if last.fault == "out-of-bounds-write" or last.status == "crashed":
        return False
    try:
        worker.call(jobs.recover, last.failed, timeout_s=10)
    except KernelError:
        return False
    return True


class _Schedule:
    """Hands out trials by index: first to a compiler, then to a runner, the earliest first."""

    def __init__(self, count: int, compiled: bool, enough: Callable[[], bool]) -> None:
        self._uncompiled = iter(range(0 if compiled else count))
        self._ready = list(range(count if compiled else 0))
        self._unstarted = count
        self._enough = enough
        self._stopped = False
        self._changed = threading.Condition()

    def next_to_compile(self, lane: _Lane) -> int | None:
        with self._changed:
            index = None if self._stopped else next(self._uncompiled, None)
            lane.busy = index is not None
            return index

    def compiled(self, lane: _Lane, index: int) -> None:
        with self._changed:
            lane.busy = self._stopped  # if so, its worker may have been interrupted
            heapq.heappush(self._ready, index)
            self._changed.notify_all()

    def next_to_run(self, lane: _Lane) -> int | None:
        with self._changed:
            while self._unstarted and not self._stopped and not self._enough():
                if self._ready:
                    self._unstarted -= 1
                    lane.busy = True
                    self._changed.notify_all()
                    return heapq.heappop(self._ready)
                self._changed.wait(0.2)
            return None

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
