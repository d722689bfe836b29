import os
from itertools import permutations
from pathlib import Path
from xml.etree.ElementTree import canonicalize

import pytest

from ugvseg.ros import dds

GIB = 1 << 30


@pytest.fixture(autouse=True)
def clear_dds_variables(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in (*dds.CONFIGURATION_VARIABLES, dds.SKIP_DEFAULT_FILE_VARIABLE):
        monkeypatch.delenv(name, raising=False)


def test_receives_by_udp_only_if_its_buffer_can_hold_a_cloud():
    assert "<udpv4/>" in dds.build_profile_xml(4 << 20, GIB, False)
    assert "<udpv4/>" not in dds.build_profile_xml(212_992, GIB, False)


def test_leaves_shared_memory_for_other_nodes_in_a_container():
    assert f"<segment_size>{16 << 20}<" in dds.build_profile_xml(4 << 20, 64 << 20, False)


@pytest.mark.parametrize("names", [dds.FAST_DDS_2, dds.FAST_DDS_3])
def test_ros_localhost_only_restricts_udp_to_loopback(monkeypatch, names):
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")
    with dds.configure_fast_dds(names):
        assert "<address>127.0.0.1</address>" in Path(os.environ[names.variable]).read_text()
    assert names.variable not in os.environ


@pytest.mark.parametrize(("names", "other_names"), list(permutations([dds.FAST_DDS_2, dds.FAST_DDS_3])))
def test_the_other_versions_variable_is_renamed_and_restored(monkeypatch, names, other_names):
    monkeypatch.setenv(other_names.variable, "user.xml")
    original_environment = dict(os.environ)
    with dds.configure_fast_dds(names):
        assert os.environ[names.variable] == "user.xml"
        assert other_names.variable not in os.environ
    assert os.environ == original_environment


@pytest.mark.parametrize("variable", dds.TRANSPORT_VARIABLES)
def test_no_profile_is_set_if_a_variable_selects_transports(monkeypatch, variable):
    monkeypatch.setenv(variable, "any value")
    with dds.configure_fast_dds(dds.FAST_DDS_3):
        assert dds.FAST_DDS_3.variable not in os.environ


def test_the_environment_is_unchanged_for_another_middleware():
    original_environment = dict(os.environ)
    with dds.configure_fast_dds(None):
        assert os.environ == original_environment


def test_a_default_file_that_cannot_be_loaded_too_is_reported(monkeypatch, caplog):
    monkeypatch.setenv(dds.FAST_DDS_3.variable, "user.xml")
    Path(dds.FAST_DDS_2.default_file).touch()
    with dds.configure_fast_dds(dds.FAST_DDS_3):
        assert os.environ[dds.FAST_DDS_3.variable] == "user.xml"
    assert "DEFAULT_FASTRTPS_PROFILES.xml is not loaded" in caplog.text
    assert "rename it to DEFAULT_FASTDDS_PROFILES.xml" in caplog.text


def test_the_profile_for_drivers_has_the_same_transports():
    def extract_transports(xml):
        return canonicalize(xml, strip_text=True).partition("</transport_descriptors>")[0]

    shipped_xml = (Path(__file__).parents[3] / "config" / "fastdds.xml").read_text()
    assert extract_transports(shipped_xml) == extract_transports(dds.build_profile_xml(GIB, GIB, False))
