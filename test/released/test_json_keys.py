"""`--json` prints at least the keys of release 0ed8356. The tests of slower commands call `assert_released_keys`."""

import numpy as np
import pytest
from support.released import assert_released_keys, run_json_command

COMMAND_ARGUMENTS = {
    "segment": "log --out labels --surround --model model --device cpu",
    "evaluate": "log --surround --model model --device cpu",
    "bench": "log --frames 2 --model model --device cpu",
    "check": "log --overlay overlay.png",
    "convert": "log bag",
    "model export": "log --model model --out exported --images 4 --budget 10",
    "dial propose": "log --project new --model model --discs 1 --radius 8 --veto 200,0,5",
    "dial select": "problem.npz --discs 1 --radius 1.5",
    "dial export": "--project project --device cpu",
    "dial import": "returned/r1d1 --project project",
    "dial status": "--project project",
    "dial rollback": "--project project",
}


@pytest.mark.parametrize("command", COMMAND_ARGUMENTS)
def test_json_output_has_the_released_keys(release_copy, command):
    cells = np.array([[0.0, 0.0], [1.0, 0.0], [5.0, 0.0]])
    np.savez("problem.npz", cells=cells, information=np.ones(3), centres=cells)
    output = run_json_command(*command.split(), *COMMAND_ARGUMENTS[command].split())
    assert_released_keys(command, output, allow_empty=False)


def test_missing_nested_key_is_reported():
    output = {"runtime": "", "engines": [{"height": 1, "precision": "int8", "changed_percent": 0}]}
    with pytest.raises(AssertionError, match=r"\.engines\.\[\]\.width"):
        assert_released_keys("model build", output)


def test_empty_list_is_accepted_only_with_allow_empty():
    output = {"runtime": "", "engines": [], "additional_key": 1}
    assert_released_keys("model build", output)
    with pytest.raises(AssertionError, match="engines"):
        assert_released_keys("model build", output, allow_empty=False)
