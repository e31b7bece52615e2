"""Counts and ranges, worded the same in every message."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(start: int, stop: int) -> str:
    """The indices from `start` to just before `stop`, with both ends included: "4..7", or "4"."""
    return f"{start}..{stop - 1}" if stop > start + 1 else str(start)
