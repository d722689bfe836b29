"""The package as users install it, built from a copy so that the source tree stays clean."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ugvseg

ROOT = Path(__file__).parents[1]
PACKAGES = ("ugvseg", "ugvseg_cli", "ldls_node", "scheduler_node", "dial_node")
COMMANDS = ("ugvseg", "ldls_node", "scheduler_node", "dial_node")
CACHES = shutil.ignore_patterns("__pycache__", ".*")


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "src" / "ugvseg"
    for directory in (*PACKAGES, "config", "launch", "resource"):
        shutil.copytree(ROOT / directory, copy / directory, ignore=CACHES)
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "package.xml", "MANIFEST.in", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


def list_files(root, *directories):
    paths = (path for name in directories for path in (root / name).rglob("*"))
    return {path.relative_to(root).as_posix() for path in paths if path.is_file()}


def run_command(*arguments, **options):
    process = subprocess.run(arguments, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_ros_and_python_have_one_version():
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == ugvseg.__version__


def test_the_wheel_contains_every_file_and_command(source, tmp_path):
    expected = list_files(source, *PACKAGES)
    run_command(
        sys.executable, "-c", f"import setuptools.build_meta as b; b.build_wheel({str(tmp_path)!r})", cwd=source
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert expected - set(wheel.namelist()) == set()
        entry_points = wheel.read(f"ugvseg-{ugvseg.__version__}.dist-info/entry_points.txt").decode()
    assert {line.split(" = ")[0] for line in entry_points.splitlines() if " = " in line} == set(COMMANDS)


def test_colcon_installs_where_ros2_run_and_launch_look(source, tmp_path):
    pytest.importorskip("colcon_ros", reason="colcon is not installed")
    data_files = list_files(source, "config", "launch")
    run_command(sys.executable, "-m", "colcon", "build", cwd=tmp_path, env=os.environ | {"COLCON_HOME": str(tmp_path)})
    prefix = tmp_path / "install" / "ugvseg"
    assert (prefix / "share/ament_index/resource_index/packages/ugvseg").exists()
    assert list_files(prefix / "share/ugvseg", "config", "launch") == data_files
    assert all(os.access(prefix / "lib/ugvseg" / command, os.X_OK) for command in COMMANDS)
    assert "demo" in run_command(
        "bash", "-c", ". install/setup.bash && install/ugvseg/lib/ugvseg/ugvseg --help", cwd=tmp_path
    )
