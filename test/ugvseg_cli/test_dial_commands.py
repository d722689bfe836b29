import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.discs import write_corridor_log
from typer.testing import CliRunner

from ugvseg.errors import UgvsegError
from ugvseg_cli.dial import app

# A greedy solver would select the middle centre first, but the optimal pair excludes it.
LINE_PROBLEM = {
    "cells": [(x, 0) for x in range(4)],
    "information": [2, 3, 3, 2],
    "centres": [(0.5, 0), (1.5, 0), (2.5, 0)],
}


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def run_select(tmp_path, *arguments, **overrides):
    """Run `dial select` on LINE_PROBLEM. An override replaces an array, or removes it if None."""
    arrays = {name: array for name, array in (LINE_PROBLEM | overrides).items() if array is not None}
    np.savez(tmp_path / "problem.npz", **arrays)
    return run_command("select", tmp_path / "problem.npz", "--radius", 0.6, "--json", *arguments)


def test_select_returns_the_optimum_and_excludes_earlier_discs(tmp_path):
    result = run_select(tmp_path, "--discs", 2)
    assert (sorted(result["selected"]), result["value"], result["bound"]) == ([0, 2], 10, pytest.approx(10))
    result = run_select(tmp_path, "--discs", 1, earlier=[(0.5, 0)])
    assert (result["selected"], result["value"]) == ([2], 5)
    assert run_select(tmp_path, "--discs", 1, cells=[], information=[])["value"] == 0


def test_select_does_not_import_slow_libraries(tmp_path):
    np.savez(tmp_path / "problem.npz", **LINE_PROBLEM)
    command = [sys.executable, "-X", "importtime", "-m", "ugvseg_cli", "dial", "select", tmp_path / "problem.npz"]
    process = subprocess.run([*command, "--discs", "1"], capture_output=True, text=True, check=True)
    imported_modules = {line.split()[-1] for line in process.stderr.splitlines()}
    assert "highspy" in imported_modules
    assert not imported_modules & {"numba", "matplotlib", "cv2", "onnxruntime", "torch"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"centres": None}, "no array `centres`"),
        ({"centres": []}, "at least one candidate"),
        ({"centres": [(1, 2, 3)]}, r"expected \(N, 2\)"),
        ({"centres": [(0, 0), (np.nan, 0)]}, "row 1 of `centres`"),
        ({"information": [1, 2]}, "one value for each of 4"),
        ({"information": [1, 1, -1, 1]}, "index 2 it is -1"),
        ({"information": [1, np.inf, 1, 1]}, "index 1 it is inf"),
        ({"information": list("abcd")}, "real numbers"),
        ({"information": np.array([None] * 4)}, "numeric arrays"),
    ],
)
def test_select_reports_the_invalid_array(tmp_path, overrides, message):
    with pytest.raises(UgvsegError, match=message):
        run_select(tmp_path, "--discs", 1, **overrides)


def test_status_and_map_show_two_proposed_rounds(tmp_path):
    log_path = write_corridor_log(
        tmp_path / "<b>$x^$[red]"
    )  # HTML, Matplotlib and Rich markup, all of which must be escaped.
    project = tmp_path / "project"
    propose_arguments = ("propose", log_path, "--project", project, "--radius", 6, "--samples", "{log}.samples")
    first_round = run_command(*propose_arguments, "--discs", 2, "--json")
    assert [disc["centre"][0] for disc in first_round["discs"]] == [30, 70]
    assert "r2d1" in run_command(*propose_arguments, "--hours", 4, "--veto", "r1d2", "--shape", "square")
    assert run_command("status", "--project", project, "--json")["withdrawn"] == ["r1d2"]
    assert f"of map {log_path.name}: withdrawn" in run_command("status", "--project", project)
    html = (project / "map.html").read_text()
    assert "round 2" in html
    assert "data:image/png" in html
    assert "<b>$" not in html
    assert "://" not in html
    shutil.rmtree(project / "rounds" / "002")
    assert f"Open {project}/rounds/001/map.html" in run_command("status", "--project", project)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "either as discs or as hours"),
        (("--hours", 2), "allows 0 at 3.5 hours"),
        (("--discs", 1, "--radius", "nan"), "radius_m"),
        (("--discs", 1, "--map", "a", "--map", "b"), "got 2 maps for 1 logs"),
        (("--discs", 1, "--time-limit-s", 0), "time_limit_s"),
    ],
)
def test_propose_rejects_invalid_options_before_opening_a_log(tmp_path, arguments, message):
    with pytest.raises(UgvsegError, match=message):
        run_command("propose", "log", "--project", tmp_path / "project", *arguments)
