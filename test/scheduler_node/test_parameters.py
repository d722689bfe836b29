import pytest

from scheduler_node.control.objective import Objective
from scheduler_node.parameters import DYNAMIC_GROUP, Task, add_task_target
from ugvseg.errors import UgvsegError

TASKS = {"": Task(target_latency_ms=80), "follow": Task(target_latency_ms=40, classes=["person"])}


def apply_requests(*requests):
    """Return the objective after each of `requests` has been applied to the default parameters."""
    parameters = DYNAMIC_GROUP.parse_values({})
    for changes in requests:
        parameters = DYNAMIC_GROUP.parse_values(parameters.model_dump() | add_task_target(TASKS, parameters, changes))
    return parameters.build_objective(TASKS)


def test_selecting_a_task_sets_its_target_unless_the_request_has_one():
    assert apply_requests({"task": "follow"}) == Objective(40, ("person",))
    assert apply_requests({"task": "follow", "target_latency_ms": 30}) == Objective(30, ("person",))
    assert apply_requests({"task": "follow"}, {"task": ""}) == Objective(80)


def test_selecting_the_current_task_preserves_the_target():
    assert apply_requests({"task": "follow"}, {"target_latency_ms": 55}, {"task": "follow"}) == Objective(
        55, ("person",)
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"task": "fly"},
        {"task": ["follow"]},
        {"target_latency_ms": 0},
        {"target_latency_ms": True},
        {"min_accuracy": -5},
    ],
)
def test_invalid_parameters_are_rejected_by_name(changes):
    with pytest.raises(UgvsegError, match=next(iter(changes))):
        apply_requests(changes)
