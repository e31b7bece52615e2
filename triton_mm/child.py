"""The environment in which one of the package's modules runs as a process of its own."""

import os
from pathlib import Path


def child_environment() -> dict[str, str]:
    """This process's, with this copy of the package on the import path: a checkout need not be installed."""
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
