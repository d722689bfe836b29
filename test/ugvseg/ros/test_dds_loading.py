"""Which profile the installed Fast DDS loads, observed as the size of the shared-memory segment that it creates.

Fast DDS reads its profile once per process, so each case starts a process.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.ros import TIMEOUT_S, rclpy

from ugvseg.ros import dds

ROOT = Path(__file__).parents[3]
SHIPPED_PROFILE = ROOT / "config" / "fastdds.xml"
# Literals, so that a misspelt name in the dds module fails these tests.
VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
DEFAULT_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
USER_SEGMENT_MIB = 6
NODE_SCRIPT = """
from pathlib import Path
from rclpy.node import Node
from ugvseg.ros.run import open_ros_session
existing_files = set(Path("/dev/shm").glob("fast*"))
with open_ros_session():
    node = Node("profile_probe")
    new_files = set(Path("/dev/shm").glob("fast*")) - existing_files
    Path("segment_bytes").write_text(str(max(path.stat().st_size for path in new_files)))
"""

pytestmark = pytest.mark.skipif(
    "fastrtps" not in rclpy.utilities.get_rmw_implementation_identifier(), reason="the middleware is not Fast DDS"
)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    for variable in (*dds.CONFIGURATION_VARIABLES, dds.SKIP_DEFAULT_FILE_VARIABLE):
        monkeypatch.delenv(variable, raising=False)


def write_profile(name, segment_mib=USER_SEGMENT_MIB):
    path = Path(name).absolute()
    path.write_text(SHIPPED_PROFILE.read_text().replace("<segment_size>33554432", f"<segment_size>{segment_mib << 20}"))
    return str(path)


def measure_segment_mib():
    """Start a node, require that it logs no warning about its profile, and return the size of its largest segment."""
    result = subprocess.run([sys.executable, "-c", NODE_SCRIPT], capture_output=True, text=True, timeout=TIMEOUT_S)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert not re.search("PROFILES|XML|Error", output), output
    return int(Path("segment_bytes").read_text()) / 2**20


def approximate_segment(segment_mib):
    """Fast DDS adds a few percent to segment_size for its allocator and buffer descriptors."""
    return pytest.approx(segment_mib, rel=0.15)


def compute_generated_segment_mib():
    return min(dds.BUFFER_BYTES, shutil.disk_usage("/dev/shm").free // 4) >> 20


@pytest.mark.parametrize(
    "environment", [{}, {"ROS_LOCALHOST_ONLY": "1"}, dict.fromkeys(VARIABLES, "")], ids=["unset", "localhost", "empty"]
)
def test_the_generated_profile_is_loaded_by_default(monkeypatch, environment):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    assert measure_segment_mib() == approximate_segment(compute_generated_segment_mib())


@pytest.mark.parametrize("variables", [VARIABLES[:1], VARIABLES[1:], VARIABLES], ids="+".join)
def test_the_users_profile_is_loaded_from_either_variable(monkeypatch, variables):
    for variable in variables:
        monkeypatch.setenv(variable, write_profile("user.xml"))
    assert measure_segment_mib() == approximate_segment(USER_SEGMENT_MIB)


@pytest.mark.parametrize("name", DEFAULT_FILES)
def test_the_users_profile_is_loaded_from_either_default_file(name):
    write_profile(name)
    assert measure_segment_mib() == approximate_segment(USER_SEGMENT_MIB)


def test_of_two_default_files_the_running_versions_is_loaded():
    segment_mib_by_name = dict(zip(DEFAULT_FILES, (4, 6), strict=True))
    for name, segment_mib in segment_mib_by_name.items():
        write_profile(name, segment_mib)
    assert measure_segment_mib() == approximate_segment(segment_mib_by_name[dds.detect_fast_dds().default_file])


def test_skipped_default_files_do_not_disable_the_generated_profile(monkeypatch):
    monkeypatch.setenv("SKIP_DEFAULT_XML_FILE", "1")
    for name in DEFAULT_FILES:
        write_profile(name)
    assert measure_segment_mib() == approximate_segment(compute_generated_segment_mib())


def test_builtin_transports_use_the_default_segment_of_512_kib(monkeypatch):
    monkeypatch.setenv("FASTDDS_BUILTIN_TRANSPORTS", "DEFAULT")
    assert measure_segment_mib() == approximate_segment(0.5)
