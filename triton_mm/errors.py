"""The errors that carry a message for the user. Anything else that is raised is a bug."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input or a missing tool. The message names the cause and the fix; a task exits 2."""


class KernelError(RuntimeError):
    """A kernel did not produce a product. `status` is what its result record says."""

    status: str


class Unsupported(KernelError):
    """The kernel declines this problem, tile or machine. That is no failure."""

    status = "unsupported"


class CompileError(KernelError):
    status = "compile-error"


class LaunchError(KernelError):
    status = "launch-error"


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an "unknown ..." message: the nearest choice, or all of them."""
    choices = list(choices)
    if nearest := get_close_matches(word.lower(), choices, n=1):
        return f'Did you mean "{nearest[0]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
