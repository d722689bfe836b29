import pytest

from ldls_node.constants import DEFAULT, PUBLISHED
from ldls_node.settings import MAX_SETTINGS, Settings
from ldls_node.step_sizes import compute_step_sizes
from ugvseg.errors import UgvsegError


def test_values_are_converted_to_the_field_type():
    settings = MAX_SETTINGS.replace_values({"num_knn": " 10.0", "image_ratio": 1, "lidar_ratio": "5e-1"})
    assert repr(settings) == repr(Settings(1.0, 0.5, 10, 8, 100))


@pytest.mark.parametrize("value", [0, 25, 2.5, "nan", "many", "", True, None, 10**400])
def test_an_invalid_value_is_rejected_with_the_range(value):
    with pytest.raises(UgvsegError, match="num_knn must be an integer from 1 to 24"):
        MAX_SETTINGS.replace_values({"num_knn": value})


def test_an_unknown_name_is_rejected_with_the_valid_names():
    with pytest.raises(UgvsegError, match=r"no setting 'knn'.*num_knn"):
        MAX_SETTINGS.replace_values({"knn": 3})


@pytest.mark.parametrize("constants", [DEFAULT, PUBLISHED])
def test_step_sizes_sum_to_the_step_count_in_at_most_as_many_passes(constants):
    for step_count in range(10, 101):
        assert compute_step_sizes(step_count, 24, constants).sum() == pytest.approx(step_count, rel=1e-5)
        assert compute_step_sizes(100, 24, constants, start_step=step_count).sum() == pytest.approx(
            100 - step_count, rel=1e-5
        )
        assert (
            len(compute_step_sizes(step_count, 24, constants))
            <= step_count
            == len(compute_step_sizes(step_count, 3, constants))
        )
