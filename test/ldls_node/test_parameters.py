"""The bundled configuration files, checked against the typed definitions."""

import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from ldls_node.parameters import PARAMETER_GROUPS, SENSOR_GROUP
from ldls_node.streaming import outputs
from ugvseg.errors import UgvsegError
from ugvseg.networks.model import load_model
from ugvseg.ros.parameter_groups import describe_parameters

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"


def load_config(file_name):
    return YAML(typ="safe").load(CONFIG_DIRECTORY / file_name)


def test_the_parameter_file_contains_only_defaults():
    file_values = load_config("ldls.yaml")["/**"]["ros__parameters"]
    defaults = {parameter.name: parameter.default for parameter in describe_parameters(PARAMETER_GROUPS)}
    assert file_values == {name: defaults[name] for name in file_values}


@pytest.mark.parametrize("file_name", ["nav2.yaml", "ugvseg.rviz"])
def test_nav2_and_rviz_refer_to_published_topics(file_name):
    config_text = json.dumps(load_config(file_name))
    referenced_topics = {f"~{name}" for name in re.findall(r"ldls_node(/[\w/]+)", config_text)}
    published_topics = {
        outputs.OBSTACLES,
        outputs.COLOURED,
        outputs.OVERLAY,
        *outputs.SEMANTIC_TOPICS,
        "~/semantic/label_info",
    }
    assert referenced_topics
    assert referenced_topics <= published_topics


def test_the_semantic_layer_has_a_cost_for_every_class_of_the_starter_model():
    source = load_config("nav2.yaml")["local_costmap"]["local_costmap"]["ros__parameters"]["semantic_layer"]["lidar"]
    configured_names = [name for class_type in source["class_types"] for name in source[class_type]["classes"]]
    assert sorted(configured_names) == sorted(entry.name for entry in load_model().classes if entry.has_points)


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"inflow_field": "label"}, "set both inflow_field"),
        ({"cameras": ["front.left"]}, "cameras.0: .*'front.left'"),
        ({"transform_timeout_ms": -1}, "transform_timeout_ms: .*-1"),
    ],
)
def test_invalid_sensor_parameters_are_rejected(values, expected_message):
    with pytest.raises(UgvsegError, match=expected_message):
        SENSOR_GROUP.parse_values(values)
