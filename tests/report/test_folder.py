import csv
import io
import itertools
import xml.etree.ElementTree as ElementTree

import msgspec
import pytest
from invoke.context import Context
from invoke.exceptions import Exit
from markdown_it import MarkdownIt

from triton_mm.lab.runs import RunInfo
from triton_mm.records import Result, to_json
from triton_mm.report.exports import to_csv, to_markdown
from triton_mm.tasks.report import report

SCRIPT = "</script><script>alert(1)</script><img src=x onerror=alert(2)>"
HOSTILE_KERNEL = "_<script>alert(3)</script>$\\bad$[bold].py"


def result(**fields):
    plain = {"kernel": "triton.tiled", "shape": (512, 512, 512), "dtype": "bfloat16", "layout": "nn"}
    return Result(**{**plain, "backend": "gpu", "status": "ok", "bound_used": 0.5, **fields})


def timed(tflops, **fields):
    return result(tflops=tflops, time_us=1e5 / tflops, spread=0.02, speedup=tflops / 500, **fields)


def save_run(folder, results, **info):
    folder.mkdir(exist_ok=True)
    info = {"backend": "gpu", "gpu": "NVIDIA H100", "versions": {"triton": "3.6.0"}, "planned": len(results), **info}
    (folder / "run.json").write_bytes(msgspec.json.encode(RunInfo(**info)))
    (folder / "results.jsonl").write_text("".join(to_json(each) + "\n" for each in results))
    return folder


@pytest.fixture(scope="module")
def gpu_report(tmp_path_factory):
    results = [
        timed(90.0, tile={"block_m": 64, "block_n": 64}),
        timed(600.0, tile={"block_m": 64, "block_n": 128}),
        result(tile={"block_m": 128, "block_n": 64}, status="unsupported", bound_used=None, message="too large"),
        result(tile={"block_m": 128, "block_n": 128}, status="wrong", fault="race", bound_used=float("nan")),
        timed(1000.0, shape=(1024, 1024, 1024), name=SCRIPT),
        timed(250.0, kernel=HOSTILE_KERNEL),
        result(kernel=HOSTILE_KERNEL, shape=(7, 8, 9), status="crashed", bound_used=None, message=SCRIPT),
    ]
    folder = save_run(tmp_path_factory.mktemp("run"), results, gpu=f"H100 {SCRIPT}")
    report(Context(), run=str(folder))
    return folder


def column(page, header):
    index = page.locator("#results th").all_text_contents().index(header)
    return page.locator(f"#results tbody td:nth-child({index + 1})").all_text_contents()


def test_every_plot_is_saved_in_both_formats(gpu_report):
    stems = {path.stem for path in gpu_report.glob("*.png")}
    assert {stem.split("-")[0] for stem in stems} == {"throughput", "tiles", "speed", "roofline", "error"}
    for stem in stems:
        assert (gpu_report / f"{stem}.png").read_bytes().startswith(b"\x89PNG")
        tags = {element.tag.rpartition("}")[2] for element in ElementTree.parse(gpu_report / f"{stem}.svg").iter()}
        assert "path" in tags and "script" not in tags


def test_the_page_stands_alone_and_keeps_text_as_text(gpu_report, open_page, tmp_path):
    alone = tmp_path / "alone.html"
    alone.write_bytes((gpu_report / "report.html").read_bytes())
    page = open_page(alone)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert SCRIPT in page.inner_text("h1") and SCRIPT in page.inner_text("#failures")
    assert SCRIPT in column(page, "name") and HOSTILE_KERNEL in column(page, "kernel")
    assert "triton 3.6.0" in page.inner_text("#method") and "CUDA graph" in page.inner_text("#method")


def test_the_heat_map_marks_the_winner_and_names_failed_cells(gpu_report, open_page):
    page = open_page(gpu_report / "report.html")
    assert page.locator(".heat-map td").all_text_contents() == ["90.0", "★600", "unsupported", "wrong"]
    assert page.inner_text(".heat-map .winner") == "★600"


def test_each_failure_comes_with_its_command(gpu_report, open_page):
    commands = open_page(gpu_report / "report.html").locator("#failures code").all_text_contents()
    assert len(commands) == 2
    assert commands[1].endswith("--shape 512x512x512 --dtype bfloat16 --layout nn --tile block_m=128:block_n=128")


def test_the_table_sorts_by_value_and_filters(gpu_report, open_page):
    page = open_page(gpu_report / "report.html")
    page.click("#results th:has-text('TFLOP/s')")
    assert column(page, "TFLOP/s") == ["90.0", "250", "600", "1,000", "", "", ""]
    page.click("#results th:has-text('TFLOP/s')")
    assert column(page, "TFLOP/s") == ["1,000", "600", "250", "90.0", "", "", ""]
    page.fill("#filter", "TILED block_n=128")
    assert column(page, "status") == ["ok", "wrong: race"]
    page.select_option("#status", "wrong")
    assert column(page, "status") == ["wrong: race"]
    assert page.inner_text("#count") == "1 of 7 results"


def test_a_half_finished_cpu_run_has_no_speeds_and_says_why(tmp_path, open_page):
    folder = save_run(tmp_path / "run", [result(backend="cpu")], backend="cpu", gpu=None, planned=5)
    with (folder / "results.jsonl").open("a") as file:
        file.write('{"kernel": "triton.ti')
    report(Context(), run=str(folder), out=str(tmp_path / "new/out"))
    page = open_page(tmp_path / "new/out/report.html")
    assert page.locator("h2").all_text_contents() == ["Accuracy", "Results", "Machine and method"]
    assert "1 of 5 results" in page.inner_text("header") and "TFLOP/s" not in page.inner_text("body")
    assert {path.name for path in folder.iterdir()} == {"run.json", "results.jsonl"}


def test_a_long_table_comes_a_page_at_a_time(tmp_path, open_page):
    results = [result(backend="cpu", shape=(m, 8, 8), bound_used=None) for m in range(600)]
    report(Context(), run=str(save_run(tmp_path, results, backend="cpu")))
    page = open_page(tmp_path / "report.html")
    assert page.locator("#results tbody tr").count() == 500
    page.click("#more")
    assert page.locator("#results tbody tr").count() == 600 and page.is_hidden("#more")


def test_a_run_with_no_results_yet_still_gives_a_page(tmp_path):
    report(Context(), run=str(save_run(tmp_path, [], planned=3)))
    assert "0 of 3 results" in (tmp_path / "report.html").read_text()


def test_empty_products_and_single_points_can_be_drawn(tmp_path):
    empty = result(shape=(0, 0, 0), tflops=0.0, time_us=0.0, speedup=float("inf"), bound_used=0.0)
    report(Context(), run=str(save_run(tmp_path, [empty, timed(500.0)])))
    assert len(list(tmp_path.glob("*.png"))) == 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [({}, "--run"), ({"run": "absent"}, "no run folder"), ({"run": "run", "out": "run/run.json"}, "cannot write")],
)
def test_bad_input_exits_2(tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(save_run(tmp_path / "run", []).parent)
    with pytest.raises(Exit) as exit:
        report(Context(), **flags)
    assert exit.value.code == 2 and cause in exit.value.message


def test_the_csv_holds_full_figures_and_no_formula():
    results = [timed(123.456789, kernel=text, message=f' {text},"\n') for text in ("=1+1", "+1", "-1", "@A1", "\t=1")]
    rows = list(csv.DictReader(io.StringIO(to_csv(results))))
    assert [row["kernel"] for row in rows] == ["'=1+1", "'+1", "'-1", "'@A1", "'\t=1"]
    assert rows[0]["message"] == "' =1+1,\"\n"
    assert (rows[0]["m"], rows[0]["tflops"]) == ("512", "123.456789")


def test_markdown_renders_a_name_as_it_was_typed():
    name = "<b>a|b</b> *c* _d_ [e](f) `g` &amp; block_m"
    tokens = MarkdownIt().enable("table").parse(to_markdown([result(name=name)]))
    spans = list(itertools.chain.from_iterable(token.children or [] for token in tokens))
    assert {span.type for span in spans} == {"text"}
    assert name in [span.content for span in spans]
