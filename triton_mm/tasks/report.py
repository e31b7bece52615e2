"""Tasks: report."""

from invoke.context import Context

from triton_mm.errors import InputError
from triton_mm.lab.runs import read_run
from triton_mm.report.labels import printable, tally
from triton_mm.tasks.common import parse_path, print_json, stdout, task


@task(run="A folder that sweep, bench or tune wrote.", out="Where to write. Default: the run's folder.")
def report(_: Context, run: str = "", out: str = "", json: bool = False) -> None:
    """Turn a run into report.html, plots as PNG and SVG, and tables as CSV and Markdown."""
    if not run:
        raise InputError("give the folder of a run, such as --run runs/sizes.")
    folder = parse_path(run)
    recorded = read_run(folder)

    from triton_mm.report.folder import write_report

    files = write_report(recorded, folder.resolve().name, parse_path(out) if out else folder)
    if json:
        print_json({"file": str(path)} for path in files)
        return
    plots = sum(path.suffix == ".png" for path in files)
    stdout.print(f"{tally(recorded.results)}\nWrote results.csv, results.md, {plots} × PNG and SVG, and the page:")
    stdout.print(printable(str(files[0])), soft_wrap=True)
