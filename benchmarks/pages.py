"""Markdown tables that are generated into the docs."""

import re
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parents[1]
RUNS = ROOT / "benchmarks/results"


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, rule, *rows])


def with_tables(page: Path, tables: dict[str, str]) -> str:
    """The page, with a fresh table under each of its `<!-- table: NAME -->` lines."""
    marked = re.compile(r"(<!-- table: (\w+) -->\n)(?:\n?(?:\|.*\n)+)?")
    return marked.sub(lambda match: f"{match[1]}\n{tables[match[2]]}\n", page.read_text(encoding="utf-8"))
