"""The scheduler's warnings and key-value pairs on `/diagnostics`."""

from dataclasses import asdict

from scheduler_node.control.controller import Controller
from scheduler_node.control.objective import find_unmeasured_classes
from scheduler_node.curve import SETTING_NAMES, Curve
from scheduler_node.fingerprints import RecordedFingerprints, find_mismatches
from scheduler_node.hardware import Hardware


def find_warnings(controller: Controller, running: RecordedFingerprints) -> list[str]:
    """The messages contain no measured values, because the node logs each change of their text."""
    warnings = []
    objective = controller.objective
    if controller.prediction and not controller.prediction.is_attainable:
        suggested_action = "clear pin" if objective.pin else "lower min_accuracy"
        warnings.append(
            f"the target of {objective.target_latency_ms:g} ms, or the scan rate, cannot be met even at the "
            f"fastest allowed settings; raise target_latency_ms, {suggested_action} or reduce the load"
        )
    unmeasured_classes = find_unmeasured_classes(controller.curve, objective.classes)
    if unmeasured_classes:
        warnings.append(
            f"the curve has no accuracy for {', '.join(unmeasured_classes)}; profile a log that contains these classes"
        )
    return warnings + find_curve_warnings(controller.curve, running, controller.surround)


def find_curve_warnings(curve: Curve, running: RecordedFingerprints, surround: bool) -> list[str]:
    """Report how a segmenter with the fingerprints `running` and the mode `surround` differs from the profiled one."""
    warnings = []
    mismatches = find_mismatches(curve.model.fingerprints, running, surround) if curve.model else []
    if mismatches:
        warnings.append(
            f"the curve was profiled with another {' and another '.join(mismatches)}, "
            "so its measurements may not apply; run `ugvseg profile`"
        )
    if curve.surround != surround:
        profiled_mode = "with" if curve.surround else "without"
        command = "ugvseg profile --surround" if surround else "ugvseg profile"
        warnings.append(
            f"scaling a curve that was profiled {profiled_mode} surround labels, so its accuracies may not apply; "
            f"run `{command}`"
        )
    return warnings


def describe_hardware_mismatch(curve: Curve, machine: Hardware, device: str | None) -> str | None:
    """Describe the curve's hardware and device, or return None if they are `machine` and `device`."""
    if curve.hardware == machine and (device is None or device == curve.device):
        return None
    return f"{curve.hardware}; {curve.device}" if curve.hardware else "not recorded"


def get_status_values(controller: Controller) -> dict[str, object]:
    status_values: dict[str, object] = {
        "target_latency_ms": controller.objective.target_latency_ms,
        **asdict(controller.settings),
        "surround": controller.surround,
        "pinned": " ".join(name for name in SETTING_NAMES if name in controller.objective.pin),
    }
    for point in controller.curve.all_points:
        if point.settings == controller.settings:  # Pinned settings may match no point.
            status_values |= {"accuracy": point.accuracy, "accuracy_measure": controller.curve.accuracy_measure}
    prediction = controller.prediction
    if prediction:
        estimates = {
            "expected_latency_ms": prediction.latency_ms,
            "late_risk_percent": 100 * prediction.miss_probability,
            "overhead_ms": prediction.overhead_ms,
            **{f"slowdown_{stage}": value for stage, value in prediction.slowdown_by_stage.items()},
            **{f"spread_{stage}": value for stage, value in prediction.deviation_by_stage.items()},
        }
        status_values |= {key: round(value, 2) for key, value in estimates.items()}
    return status_values
