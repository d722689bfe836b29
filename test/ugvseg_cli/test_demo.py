import re
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from ugvseg.errors import UgvsegError
from ugvseg.logs import open_log
from ugvseg.sim import Drive
from ugvseg_cli.demo.runner import run_demo
from ugvseg_cli.main import app

SHORT_DEMO_WITHOUT_EXTRAS = """
import sys
sys.modules.update(torch=None, rclpy=None, dask=None, distributed=None)
from ugvseg.sim import Drive
from ugvseg_cli import main
from ugvseg_cli.demo import runner
runner.DRIVE = Drive(6, speed_m_s=200)
main.main()
"""


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """The output directory and the standard output of a short demo."""
    directory = tmp_path_factory.mktemp("demo") / "name with spaces"
    command = [sys.executable, "-c", SHORT_DEMO_WITHOUT_EXTRAS, "demo", "--out", directory]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return directory, result.stdout


def read_report(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


def test_report_has_images_and_a_simulation_notice(demo_run):
    directory, stdout = demo_run
    html = read_report(directory)
    assert "This data is simulated" in html
    assert html.count("data:image/png") == 9
    assert "Outside the view, 100% of the points get a label" in html
    assert (directory / "report.html").as_uri() in stdout


def test_starter_model_segments_the_simulated_road(demo_run):
    directory, _ = demo_run
    lookup_iou, diffusion_iou = re.search(
        r"<td>road</td><td>[\d,]+</td><td>([\d.]+)</td><td>([\d.]+)<", read_report(directory)
    ).groups()
    assert min(float(lookup_iou), float(diffusion_iou)) > 95  # Measured: 96.9 and 97.4.


def test_suggested_commands_exist_and_use_the_saved_drive(demo_run):
    directory, stdout = demo_run
    commands = [shlex.split(line)[1:] for line in stdout.splitlines() if line.startswith("  ugvseg ")]
    assert len(commands) == 4
    for arguments in commands:
        assert str(directory / "drive") in arguments
        assert CliRunner().invoke(app, [*arguments, "--help"]).exit_code == 0
    with open_log(directory / "drive") as log:
        assert len(log) == 6
        first_frame = next(log.frames())
        expected_frame = Drive(1).frame(0)
        assert (first_frame.truth.ids == expected_frame.truth.ids).all()


def test_second_run_modifies_only_the_report(demo_run):
    directory, _ = demo_run
    (directory / "notes.txt").write_text("user data")
    mtimes_ns = {path: path.stat().st_mtime_ns for path in directory.rglob("*.*") if path.name != "report.html"}
    assert "of all 6 frames" in run_demo(directory, "cpu").report_path.read_text(encoding="utf-8")
    assert mtimes_ns == {path: path.stat().st_mtime_ns for path in mtimes_ns}


@pytest.mark.parametrize("name", ["report.html", "drive"])
def test_files_that_the_demo_did_not_write_are_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("user data")
    with pytest.raises(UgvsegError, match="choose another --out"):
        run_demo(tmp_path, "cpu")
    assert (tmp_path / name).read_text() == "user data"
