"""The construction of each node in this process: declared parameters, settings snapshots and clean-up after errors."""

import threading
from importlib import import_module
from itertools import cycle
from unittest.mock import MagicMock, PropertyMock

import pytest
from support.ros import rclpy  # noqa: F401

# isort: split
from rclpy.lifecycle import TransitionCallbackReturn
from rclpy.node import Node

from ldls_node.node import LdlsNode
from ldls_node.parameters import PARAMETER_GROUPS, DynamicParameters
from ldls_node.pipeline import FrameSettings
from ldls_node.ros.publishers import Publishers
from ldls_node.settings import Settings
from ugvseg.errors import UgvsegError
from ugvseg.ros.parameter_groups import describe_parameters
from ugvseg.ros.parameters import DynamicParameterStore
from ugvseg.ros.run import destroy_on_error, open_ros_session

CONFLICTING_ODOMETRY = "odometry:=points"
"""Makes activation fail after the scan and camera subscriptions have been created."""


def open_session(*assignments):
    return open_ros_session(["--ros-args", *(token for assignment in assignments for token in ("-p", assignment))])


@pytest.fixture
def worker_type(monkeypatch):
    """Replaces the worker, whose own tests cover its thread and its segmenter."""
    mock_type = MagicMock()
    mock_type.return_value.description = "CPU"
    monkeypatch.setattr("ldls_node.node.Worker", mock_type)
    return mock_type


@pytest.fixture
def destroyed_nodes(monkeypatch):
    nodes = []
    destroy_node = Node.destroy_node

    def record_destruction(node):
        nodes.append(node)
        destroy_node(node)

    monkeypatch.setattr(Node, "destroy_node", record_destruction)
    return nodes


def test_ldls_node_declares_exactly_the_documented_parameters():
    documented_names = {entry.name.replace("NAME.", "camera.") for entry in describe_parameters(PARAMETER_GROUPS)}
    with open_session("autostart:=false"):
        node = LdlsNode()
        declared_names = {name for name in node.get_parameters_by_prefix("") if not name.startswith("qos_overrides.")}
        node.destroy_node()
    assert declared_names - {"use_sim_time", "start_type_description_service"} == documented_names


def test_a_frame_never_combines_two_versions_of_the_parameters(worker_type, monkeypatch):
    with open_session():
        node = LdlsNode()
        node.destroy_node()
    get_frame_settings = worker_type.call_args.args[2]
    # The worst case: another thread applies a request after every read of the store.
    versions = cycle([DynamicParameters(settings=Settings(num_knn=3), surround=True), DynamicParameters()])
    monkeypatch.setattr(DynamicParameterStore, "values", PropertyMock(side_effect=versions), raising=False)
    assert get_frame_settings() == FrameSettings(Settings(num_knn=3), surround=True)
    assert get_frame_settings() == FrameSettings(Settings(), surround=False)


def test_a_failed_configuration_closes_the_worker(worker_type, monkeypatch):
    monkeypatch.setattr(Publishers, "publish_classes", MagicMock(side_effect=RuntimeError))
    with open_session("autostart:=false"):
        node = LdlsNode()
        with destroy_on_error(node):
            assert node.trigger_configure() == TransitionCallbackReturn.FAILURE
            worker_type.return_value.close.assert_called_once()
        node.destroy_node()


def test_a_failed_activation_leaves_no_subscription(worker_type):
    with open_session("autostart:=false", CONFLICTING_ODOMETRY):
        node = LdlsNode()
        with destroy_on_error(node):
            initial_subscriptions = list(node.subscriptions)
            assert node.trigger_configure() == TransitionCallbackReturn.SUCCESS
            assert node.trigger_activate() == TransitionCallbackReturn.FAILURE
            assert list(node.subscriptions) == initial_subscriptions
        node.destroy_node()


def test_a_failed_autostart_closes_the_worker(worker_type):
    with open_session(CONFLICTING_ODOMETRY):
        with pytest.raises(UgvsegError, match="same topic"):
            LdlsNode()
        worker_type.return_value.close.assert_called_once()


@pytest.mark.parametrize(
    ("package", "class_name", "assignment"),
    [
        ("ldls_node", "LdlsNode", "model:=/nonexistent"),
        ("scheduler_node", "SchedulerNode", "task:=unknown"),
        ("dial_node", "DialNode", "discs:=0"),
    ],
)
def test_a_failed_constructor_destroys_the_node(destroyed_nodes, package, class_name, assignment):
    node_type = getattr(import_module(f"{package}.node"), class_name)
    initial_threads = set(threading.enumerate())
    with open_session(assignment):
        with pytest.raises(UgvsegError):
            node_type()
        assert [type(node) for node in destroyed_nodes] == [node_type]
        assert set(threading.enumerate()) <= initial_threads
