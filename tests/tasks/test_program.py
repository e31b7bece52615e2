import subprocess
import sys
from pathlib import Path

import pytest

import triton_mm
from triton_mm.tasks import main

ROOT = Path(__file__).parents[2]


@pytest.fixture
def triton_mm_command(monkeypatch, capsys):
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)  # Invoke sets it

    def run(line):
        monkeypatch.setattr(sys, "argv", ["triton-mm", *line.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_version(triton_mm_command):
    assert triton_mm_command("--version") == (0, f"triton-mm {triton_mm.__version__}\n", "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("docter", 'unknown task "docter". Did you mean "doctor"?'),
        ("--help docter", 'unknown task "docter". Did you mean "doctor"?'),
        ("report --rum x", 'report has no flag "--rum". Did you mean "--run"?'),
        ("report --rum=x", 'Did you mean "--run"?'),
        ("report --run", "--run needs a value."),
        ("report --run --out x", "--run needs a value."),
        ("report runs/x", '"runs/x" follows no flag.'),
        ("report --config x", '"--config" is not a flag here.'),
        ("--command-timeout soon", "soon"),
        ("--frobnicate", "--frobnicate"),
    ],
)
def test_what_cannot_be_parsed_exits_2_with_one_message(triton_mm_command, line, message):
    status, out, err = triton_mm_command(line)
    assert (status, out) == (2, "")
    assert message in err and err.startswith("error: ") and err.count("\n") == 1


@pytest.mark.parametrize("flags", [["--list"], ["--help", "check"], ["sweep", "--help"]])
def test_listing_and_help_do_not_import_torch(flags):
    command = [sys.executable, "-X", "importtime", "-m", "invoke", *flags]
    imports = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "triton_mm.tasks.common" in modules
    assert not modules & {"torch", "triton", "matplotlib"}
