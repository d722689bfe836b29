from dataclasses import replace

import pytest

from ldls_node.settings import Settings
from scheduler_node.control import status
from scheduler_node.control.controller import Controller
from scheduler_node.control.objective import Objective, parse_pin, select_allowed_points
from scheduler_node.curve import Curve, InputSizes, Point, ProfiledModel
from scheduler_node.fingerprints import RecordedFingerprints
from scheduler_node.hardware import Hardware
from ugvseg.errors import UgvsegError


def create_point(latency_ms, accuracy, person_iou, image_ratio, num_knn):
    settings = Settings(image_ratio=image_ratio, num_knn=num_knn)
    return Point(latency_ms=latency_ms, accuracy=accuracy, settings=settings, class_accuracy={"person": person_iou})


HARDWARE = Hardware("Orin", 12, "nvpmodel 0")
CURVE = Curve(
    points=(
        create_point(30, 80, 40, 0.5, 24),
        create_point(5, 20, 0, 0.08, 1),
        create_point(20, 70, 45, 0.5, 4),
        create_point(60, 100, 90, 1, 24),
    ),
    class_points=(create_point(35, 75, 70, 0.7, 2),),
    model=ProfiledModel("synthetic", RecordedFingerprints("abc"), classes=("road", "person", "cyclist")),
    hardware=HARDWARE,
    device="CPU",
)


def get_allowed_latencies_ms(curve=CURVE, **objective_fields):
    return [point.latency_ms for point in select_allowed_points(curve, Objective(**objective_fields))]


def test_min_accuracy_excludes_inaccurate_points():
    assert get_allowed_latencies_ms() == [20, 30, 60]
    assert get_allowed_latencies_ms(min_accuracy=0) == [5, 20, 30, 60]
    assert get_allowed_latencies_ms(min_accuracy=80) == [30, 60]


def test_default_min_accuracy_is_higher_for_miou():
    curve = replace(CURVE, points=(*CURVE.points, create_point(10, 60, 0, 0.4, 4)))
    assert get_allowed_latencies_ms(curve) == [10, 20, 30, 60]
    assert get_allowed_latencies_ms(replace(curve, accuracy_measure="miou")) == [20, 30, 60]


@pytest.mark.parametrize(("image_height", "expected_ms"), [(160, [20, 30, 60]), (159, [60]), (20, [60])])
def test_default_min_accuracy_excludes_small_images(image_height, expected_ms):
    input_sizes = InputSizes(frame_count=1, point_count=1, points_in_view=1, image_sizes=((640, image_height),))
    assert get_allowed_latencies_ms(replace(CURVE, input_sizes=input_sizes)) == expected_ms


@pytest.mark.parametrize("fields", [{"min_accuracy": 101}, {"min_accuracy": -1}, {"target_latency_ms": 0}])
def test_objective_out_of_range_is_rejected(fields):
    with pytest.raises(UgvsegError, match=f"{next(iter(fields))} must be from"):
        Objective(**fields)


def test_task_selects_the_front_of_its_classes():
    assert get_allowed_latencies_ms(classes=("person",)) == [20, 35, 60]


def test_overall_accuracy_breaks_ties_in_task_accuracy():
    points = (create_point(10, 40, 0, 0.25, 4), create_point(20, 60, 0, 0.5, 4), create_point(60, 100, 90, 1, 24))
    assert get_allowed_latencies_ms(Curve(points=points), classes=("person",)) == [10, 20, 60]


def test_unknown_class_is_rejected():
    with pytest.raises(UgvsegError, match="no class 'persn'; it has road, person"):
        get_allowed_latencies_ms(classes=("persn",))


def test_unmeasured_class_is_ignored_with_a_warning():
    assert get_allowed_latencies_ms(classes=("cyclist",)) == get_allowed_latencies_ms()
    (warning,) = status.find_warnings(Controller([CURVE], Objective(classes=("cyclist",))), RecordedFingerprints())
    assert "no accuracy for cyclist" in warning


def test_pinned_setting_is_constant_while_the_others_vary():
    points = select_allowed_points(CURVE, Objective(pin=parse_pin("num_knn = 7,")))
    assert [point.settings for point in points] == [Settings(0.5, num_knn=7), Settings(1, num_knn=7)]
    points = select_allowed_points(CURVE, Objective(pin=parse_pin("image_ratio=0.4")))
    assert [point.settings for point in points] == [Settings(0.4, num_knn=4), Settings(0.4, num_knn=24)]


def test_pin_overrides_min_accuracy():
    assert get_allowed_latencies_ms(pin={"image_ratio": 0.08}) == [5]


@pytest.mark.parametrize("text", ["num_knn", "num_knn=0", "knn=3", "image_ratio=0,5", "num_knn=nan"])
def test_invalid_pin_is_rejected(text):
    with pytest.raises(UgvsegError):
        parse_pin(text)


def test_status_reports_a_curve_from_other_hardware():
    assert status.describe_hardware_mismatch(CURVE, HARDWARE, "CPU") is None
    assert "Orin" in status.describe_hardware_mismatch(CURVE, HARDWARE, "GPU")
    assert "nvpmodel 0" in status.describe_hardware_mismatch(CURVE, replace(HARDWARE, power_mode="nvpmodel 9"), "CPU")


def test_status_reports_a_curve_of_another_model():
    controller = Controller([CURVE], Objective())
    assert status.find_warnings(controller, RecordedFingerprints("abc")) == []
    (warning,) = status.find_warnings(controller, RecordedFingerprints("def"))
    assert "another model" in warning
