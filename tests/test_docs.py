"""The manual is true: its `console` blocks print what they show, and its other commands, links and names exist."""

import importlib
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from invoke.parser import Parser

import tasks
import triton_mm
from triton_mm.checking.trial import run_trial
from triton_mm.problem import Problem
from triton_mm.records import Result, Trial

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()

# The commands of an activated environment, also where this one is not activated or the package is not installed.
PRELUDE = f"""
python() {{ {shlex.quote(sys.executable)} "$@"; }}
invoke() {{ python -m invoke "$@"; }}
pytest() {{ python -m pytest "$@"; }}
triton-mm() {{ python -c 'from triton_mm.tasks import main; main()' "$@"; }}
"""


def blocks(page, language=r"\w*"):
    fences = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [body for found, body in fences if re.fullmatch(language, found)]


def first_absent_line(shown, output):
    """The first shown line that the output lacks, going in order. Spaces collapse, and ... matches anything."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in (" ".join(line.split()) for line in shown.splitlines()):
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        if line not in ("", "...") and not any(re.fullmatch(pattern, printed) for printed in lines):
            return line
    return None


def test_the_matcher_rejects_a_changed_or_misplaced_line():
    assert first_absent_line("a   1\n...\nc ... e", "a 1\nb\nc d e") is None
    assert first_absent_line("a 1", "a 12") == "a 1"
    assert first_absent_line("b\na", "a\nb") == "a"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.stem)
def test_console_blocks_print_what_they_show(page, tmp_path, request):
    if request.config.getoption("--require-gpu"):
        pytest.skip("these blocks show a machine with no GPU")
    for folder in ("examples", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "tasks.py", tmp_path)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "", "COLUMNS": "120"}
    for step in re.split(r"^\$ ", "".join(blocks(page, "console")).replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, shown = (step, "") if "<<'EOF'\n" in step else step.split("\n", 1)
        status = re.search(r"# exits (\d+)$", command)
        ran = subprocess.run(
            ["bash", "-c", f"{PRELUDE}\nexec 2>&1\n{command}"], cwd=tmp_path, env=environment, capture_output=True
        )
        output = ran.stdout.decode()
        assert ran.returncode == (int(status[1]) if status else 0), f"$ {command}\n{output}"
        assert first_absent_line(shown, output) is None, f"$ {command}\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_parses_and_every_link_resolves(page):
    parser = Parser(tasks.namespace.to_contexts())
    text = "".join(blocks(page)).replace("\\\n", "")
    for arguments in re.findall(r"(?:^|\$ |&& |\| )(?:invoke|triton-mm) ([a-z][^|>\n]*)", text, re.MULTILINE):
        assert len(parser.parse_argv(shlex.split(arguments, comments=True))) == 1

    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", ["README.md", "docs/reference.md"])
def test_the_python_examples_run(page, capsys):
    exec("".join(blocks(ROOT / page, "python")), {})
    assert capsys.readouterr().out.startswith("ok:" if page == "README.md" else "wrong:")


def test_the_added_kernel_is_right(device):
    module = {}
    exec(*blocks(ROOT / "docs/architecture.md", "python"), module)
    assert run_trial(Trial("triton.rows", Problem(3, 9, 5, "float32", "nt")), device, module["KERNEL"]).status == "ok"


def test_the_reference_names_every_task_and_field():
    for name in (*tasks.namespace.task_names, *Result.__struct_fields__):
        assert f"`{name}`" in REFERENCE


def test_the_reference_gives_the_real_signatures_and_functions():
    for name, parameters in re.findall(r"^### `(\w+)\((.*)\)`", REFERENCE, re.MULTILINE):
        real = inspect.signature(getattr(triton_mm, name)).parameters.values()
        spelled = [each.name if each.default is each.empty else f"{each.name}={each.default!r}" for each in real]
        assert parameters.replace('"', "'").replace("*, ", "").split(", ") == spelled
    for module, name in re.findall(r"`([\w.]+)\.(\w+)`", REFERENCE.split("### Behind the tasks")[1].split("\n## ")[0]):
        assert callable(getattr(importlib.import_module(f"triton_mm.{module}"), name))


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    readme = ROOT / "README.md"
    assert all(f"](docs/{page.name})" in readme.read_text() for page in PAGES[1:])
    assert blocks(readme, "sh")[1] in (ROOT / ".ci/run").read_text()
