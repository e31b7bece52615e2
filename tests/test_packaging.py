"""What the wheel holds and asks for. `.ci/try-installs` installs it and runs the main job."""

import ast
import importlib.metadata
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PLACES = {"triton_mm": "triton_mm", "reference_cuda": "reference_cuda", "configs": "triton_mm/configs"}


def test_the_wheel_holds_every_file_of_the_packages_and_the_configs(tmp_path):
    for folder in PLACES:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    expected = {
        f"{place}/{path.relative_to(tmp_path / folder)}"
        for folder, place in PLACES.items()
        for path in (tmp_path / folder).rglob("*")
        if path.is_file()
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)
    with zipfile.ZipFile(*tmp_path.glob("dist/*.whl")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert {"triton_mm/py.typed", "triton_mm/configs/smoke.toml", "reference_cuda/shared.cu"} <= expected


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    imported = set()
    for path in (path for folder in PLACES for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    providers = importlib.metadata.packages_distributions()
    foreign = imported - sys.stdlib_module_names - PLACES.keys()
    assert {
        name for name in foreign if not declared & set(map(canonicalize_name, providers.get(name, [name])))
    } == set()
