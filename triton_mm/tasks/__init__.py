"""The Invoke tasks. They import torch only once they run, so that listing them is instant."""

from invoke.collection import Collection
from invoke.tasks import Task

from triton_mm import __version__
from triton_mm.tasks import check, compare, diagnose, explain, inspect, machine, report, sweep, tiles, tune
from triton_mm.tasks.program import CommandLine


def collection() -> Collection:
    tasks = Collection(Collection.from_module(explain))
    for module in (machine, check, sweep, tune, tiles, diagnose, inspect, report, compare):
        for member in vars(module).values():
            if isinstance(member, Task):
                tasks.add_task(member)
    return tasks


def main() -> None:
    """The console script."""
    CommandLine(name="triton-mm", binary="triton-mm", version=__version__, namespace=collection()).run()
