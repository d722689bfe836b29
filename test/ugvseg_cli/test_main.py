"""Behaviour that all commands share."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support.commands import COMMANDS
from support.sensors import create_drive_entries, serialize_entries
from typer.testing import CliRunner

from ugvseg.log_options import LogOptions
from ugvseg.logs import write_messages
from ugvseg.sensors.config import CameraConfig
from ugvseg_cli import console
from ugvseg_cli.main import app
from ugvseg_cli.options import add_log_options

UGVSEG = [sys.executable, "-m", "ugvseg_cli"]
SIGNAL_DURING_WRITE_SCRIPT = """
import os, sys
from pathlib import Path
from ugvseg.files import create_atomically
from ugvseg_cli.main import app, main

@app.command()
def write(signal_number: int):
    with create_atomically(Path("result")) as temporary_path:
        temporary_path.write_text("incomplete")
        os.kill(os.getpid(), signal_number)
        sys.stdin.read()

main()
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_help_describes_every_option_and_has_a_valid_example(name):
    command = COMMANDS[name]
    result = CliRunner().invoke(app, [*name.split(), "--help"])
    assert (result.exit_code, "Example" in result.output) == (0, True)
    assert [parameter.name for parameter in command.params if not parameter.help] == []
    examples = re.findall(rf"^(?:Example:)?\s*ugvseg {name}\b(.*)", command.help, re.MULTILINE)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example, comments=True))


def test_help_imports_no_large_library():
    result = subprocess.run([sys.executable, "-X", "importtime", *UGVSEG[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "cv2", "torch", "rclpy", "ugvseg.files"}


def test_log_options_reach_their_fields():
    received = []
    test_app = typer.Typer()

    @test_app.command()
    @add_log_options
    def record_options(options: LogOptions):
        received.append(options)

    arguments = (
        "--points /p --camera /a --camera /b --odometry /o --map-frame m --poses p.txt --label-field l --truth-field t "
        "--label-names n.json --max-gap-ms 5 --no-deskew --base-frame b --transform-timeout-ms 0"
    )
    for command_line in ("", arguments):
        CliRunner().invoke(test_app, command_line.split(), catch_exceptions=False)
    expected = LogOptions(
        points_topic="/p",
        cameras=(CameraConfig("", "/a"), CameraConfig("", "/b")),
        odometry_topic="/o",
        map_frame="m",
        poses=Path("p.txt"),
        label_field="l",
        truth_field="t",
        label_names=Path("n.json"),
        max_gap_ms=5,
        deskew=False,
        base_frame="b",
        transform_timeout_ms=0,
    )
    assert received == [LogOptions(), expected]


def test_error_is_one_line_without_escape_sequences(tmp_path):
    result = subprocess.run([*UGVSEG, "dial", "status", "--project", "[b]\x1b[2J"], capture_output=True, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (1, b"", 1)
    assert result.stderr.startswith(b"error: [b]?[2J ")


@pytest.mark.parametrize("json_option", [[], ["--json"]])
def test_closed_pipe_is_ignored_and_full_disk_is_reported(tmp_path, json_option):
    def run_convert(bag_name, stdout):
        command = [*UGVSEG, "convert", "log", bag_name, *json_option]
        return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, cwd=tmp_path, text=True).stderr

    write_messages(tmp_path / "log", serialize_entries(create_drive_entries(1)))
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as closed_pipe, open("/dev/full", "w") as full_disk:  # noqa: PTH123
        assert run_convert("first", closed_pipe) == ""
        assert (
            run_convert("second", full_disk) == "error: the disk is full; free some space, or write to another disk\n"
        )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_exits_silently_and_removes_temporary_files(tmp_path, signal_number):
    command = [sys.executable, "-c", SIGNAL_DURING_WRITE_SCRIPT, "write", str(int(signal_number))]
    result = subprocess.run(command, input="", capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.strip(), list(tmp_path.iterdir())) == (130, "", [])


def test_progress_is_printed_as_lines_without_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(console, "PROGRESS_PERIOD_S", 0)
    assert list(console.track_progress("ab", "Reading")) == ["a", "b"]
    assert capsys.readouterr() == ("", "Reading: 0 of 2\nReading: 1 of 2\nReading: 2 of 2\n")
