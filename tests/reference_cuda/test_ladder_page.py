import runpy
from pathlib import Path


def test_the_ladders_tables_are_those_of_the_committed_runs():
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/ladder_page.py"))
    assert script["page"]() == script["PAGE"].read_text(encoding="utf-8"), "run: python -m benchmarks.ladder_page"
