"""Flags that name a place, such as --program 1,2."""

import re

from triton_mm.errors import InputError


def parse_numbers(flag: str, text: str, form: str, least_count: int | None = None) -> tuple[int, ...]:
    """Reads "1,2" or "(1, 2)". `form` is what is expected, such as "ROW,COL"; with `least_count`, its start will do."""
    parts = [part.strip() for part in text.strip().strip("()[]").split(",")]
    count = form.count(",") + 1
    if not (least_count or count) <= len(parts) <= count or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
        example = ",".join(("1", "0", "0")[:count])
        raise InputError(f'malformed --{flag} "{text}". Write {form} in whole numbers from 0, such as {example}.')
    return tuple(map(int, parts))
