"""How `make` chooses a Python and the versions to install."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PINS = ["cuda-bindings==13.5.1", "jinja2==3.1.6", "numpy==1.26.4", "sympy==1.14.0", "torch==2.16.0"]


def run_script(name, *arguments, **options):
    return subprocess.run([ROOT / "scripts" / name, *arguments], capture_output=True, text=True, **options)


def write_interpreter(path, script):
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_a_missing_python_prints_one_line_of_instructions():
    result = run_script("find_python.sh", "3.99")
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert "uv python install 3.99" in line


def test_a_python_that_is_only_installed_by_pyenv_is_detected(tmp_path):
    write_interpreter(tmp_path / "versions/3.99.1/bin/python3", "echo found")
    assert run_script("find_python.sh", "3.99", env=os.environ | {"PYENV_ROOT": str(tmp_path)}).stdout == "found\n"


def test_the_venv_of_a_failed_install_is_replaced(tmp_path):
    write_interpreter(tmp_path / "bin/python", "echo 3.99")
    (tmp_path / "lib/python3.99/site-packages/pip-26.0.dist-info").mkdir(parents=True)
    (tmp_path / "pyvenv.cfg").touch()
    (tmp_path / ".for-wheels").touch()
    assert run_script("create_venv.sh", tmp_path, "kilted", sys.executable).returncode == 0
    assert subprocess.check_output([tmp_path / "bin/python", "-c", "print(1 + 1)"]) == b"2\n"
    assert [path.name for path in tmp_path.glob(".for-*")] == [".for-kilted"]


@pytest.mark.parametrize("markers", [(), (".for-kilted",), (".for-wheels", ".package")])
def test_a_venv_with_packages_is_never_replaced(tmp_path, markers):
    write_interpreter(tmp_path / "bin/python", "echo 3.99")
    (tmp_path / "lib/python3.99/site-packages/numpy-2.0.dist-info").mkdir(parents=True)
    (tmp_path / "pyvenv.cfg").touch()
    for name in markers:
        (tmp_path / name).touch()
    result = run_script("create_venv.sh", tmp_path, "kilted", sys.executable)
    assert result.returncode == 1
    assert "make clean" in result.stderr
    assert "3.99" in (tmp_path / "bin/python").read_text()


@pytest.mark.parametrize(
    ("torch_requirements", "expected_names"),
    [
        (["jinja2", 'sympy==1.13.1; python_version >= "3.9"', "numpy<2"], ["cuda-bindings", "jinja2", "numpy"]),
        (['sympy>=1.13; python_version == "3.12"'], ["cuda-bindings", "jinja2", "numpy", "sympy"]),
        (["nvidia-cublas-cu12==12.8.4.1"], ["jinja2", "numpy", "sympy"]),
    ],
)
def test_a_custom_torch_unpins_only_its_own_dependencies(torch_requirements, expected_names):
    remove_torch_pins = runpy.run_path(str(ROOT / "scripts/constraints.py"))["remove_torch_pins"]
    assert [Requirement(pin).name for pin in remove_torch_pins(PINS, torch_requirements)] == expected_names


@pytest.mark.parametrize(
    ("python_version", "name", "version", "is_allowed"),
    [
        ("3.10", "onnxruntime", "1.18.1", True),
        ("3.10", "onnxruntime", "1.20.1", False),
        ("3.10", "onnxruntime", "1.23.2", False),
        ("3.12", "onnxruntime", "1.26.0", False),
        ("3.12", "onnxruntime", "1.27.0", True),
        ("3.10", "cuda-bindings", "13.0.3", False),
        ("3.12", "cuda-bindings", "13.0.3", True),
        ("3.12", "coverage", "7.4.4", False),
    ],
)
def test_a_jetson_is_denied_the_releases_that_fail_on_it(monkeypatch, python_version, name, version, is_allowed):
    metadata = {}
    monkeypatch.setattr("setuptools.setup", metadata.update)
    monkeypatch.chdir(ROOT)
    runpy.run_path("setup.py")
    requirements = map(Requirement, [*metadata["install_requires"], *metadata["extras_require"]["train"]])
    jetson = {"platform_machine": "aarch64", "python_version": python_version}
    specifiers = []
    for requirement in requirements:
        applies_to_jetson = not requirement.marker or requirement.marker.evaluate(jetson)
        if requirement.name == name and applies_to_jetson:
            specifiers.append(requirement.specifier)
    assert all(version in specifier for specifier in specifiers) == is_allowed
