"""Writing files so that a crash or a full disk loses nothing."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from triton_mm.errors import InputError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into an `InputError` that names the path."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            fix = "The disk is full: free some space and run the same command again. What was saved is kept."
        else:
            fix = "Choose a place that you can write to."
        raise InputError(f'cannot write "{path}": {error.strerror}. {fix}') from None


def replace_file(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, never a mixture. The caller holds the path's lock."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
