"""The ROS adapter of `scheduler_node`, which connects the controller to `ldls_node`. All callbacks use one thread."""

import logging
import sys
import time
from functools import partial

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.task import Future

from ldls_node.settings import get_scheduled_values
from ldls_node.timing import FrameTiming
from scheduler_node.control import status
from scheduler_node.control.controller import Controller
from scheduler_node.curve import read_curves
from scheduler_node.fingerprints import RecordedFingerprints
from scheduler_node.hardware import detect_hardware
from scheduler_node.parameters import (
    DYNAMIC_GROUP,
    NODE_GROUP,
    TASK_GROUP,
    DynamicParameters,
    Task,
    add_task_target,
    parse_task_names,
)
from ugvseg.errors import UgvsegError
from ugvseg.files import expand_user_path
from ugvseg.ros import qos
from ugvseg.ros.diagnostics import DiagnosticsPublisher, get_status_values
from ugvseg.ros.parameters import (
    DynamicParameterStore,
    declare_read_only_group,
    describe_unknown_overrides,
    get_overrides,
)
from ugvseg.ros.run import destroy_on_error, run_node
from ugvseg.ros.status import ERROR, OK, WARN, Status

logger = logging.getLogger("scheduler_node")

TIMER_PERIOD_S = 0.5
FRAME_TIMEOUT_S = 3.0


class SchedulerNode(Node):  # type: ignore[misc]
    """Passes each frame's timing to the controller, and sends the selected settings to `ldls_node`."""

    def __init__(self) -> None:
        super().__init__("scheduler_node")
        self._device: str | None = None
        self._fingerprints = RecordedFingerprints()
        self._settings_request: Future | None = None
        self._timing_error = ""
        self._logged_message = ""
        self._last_timing_s = -FRAME_TIMEOUT_S
        self._last_stamp = (0, 0)
        self._switch_count = 0
        self._late_frame_count = 0
        with destroy_on_error(self):
            node_parameters = declare_read_only_group(self, NODE_GROUP)
            curve_paths = (node_parameters.curve, node_parameters.surround_curve)
            expanded_paths = [expand_user_path(path) if path else None for path in curve_paths]
            curves = read_curves(*expanded_paths)
            self._tasks = self._declare_tasks()
            self._dynamic_parameters = DynamicParameterStore(
                self,
                DYNAMIC_GROUP,
                derive_changes=partial(add_task_target, self._tasks),
                validate_change=self._validate_change,
                on_change=self._on_parameters_changed,
            )
            self._controller = Controller(curves, self._dynamic_parameters.values.build_objective(self._tasks))
            self._warn_about_invalid_tasks()
            for message in describe_unknown_overrides(self):
                logger.warning(message)

            self._machine = detect_hardware()
            self._ldls_name = node_parameters.ldls_node
            self._client = self.create_client(SetParametersAtomically, f"{self._ldls_name}/set_parameters_atomically")
            self.create_subscription(DiagnosticArray, f"{self._ldls_name}/timing", self._on_timing, qos.REPORT)
            self._diagnostics = DiagnosticsPublisher(self)
            steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # Simulated time may pause or jump.
            self.create_timer(TIMER_PERIOD_S, self._on_timer, clock=steady_clock)

    def _declare_tasks(self) -> dict[str, Task]:
        """Return the tasks by name. The empty name is the default task, which has the start-up target."""
        overrides = get_overrides(self)
        tasks = {"": Task(target_latency_ms=DYNAMIC_GROUP.parse_values(overrides).target_latency_ms)}
        for name in parse_task_names(overrides):
            tasks[name] = declare_read_only_group(self, TASK_GROUP.substitute_name(name))
        return tasks

    def _warn_about_invalid_tasks(self) -> None:
        """Report an invalid task at start-up, instead of only when it is selected."""
        for name, task in self._tasks.items():
            try:
                parameters = DYNAMIC_GROUP.parse_values({"task": name, "target_latency_ms": task.target_latency_ms})
                self._validate_change(parameters)
            except UgvsegError as error:
                logger.warning("task %r cannot be selected: %s", name, error)

    def _validate_change(self, parameters: DynamicParameters) -> None:
        self._controller.validate_objective(parameters.build_objective(self._tasks))

    def _on_parameters_changed(self, parameters: DynamicParameters) -> None:
        self._controller.set_objective(parameters.build_objective(self._tasks))
        self._send_settings()

    def _on_timing(self, message: DiagnosticArray) -> None:
        values = get_status_values(message.status[0]) if message.status else {}
        try:
            timing = FrameTiming.from_values(values)
            stamp = (message.header.stamp.sec, message.header.stamp.nanosec)
            if stamp < self._last_stamp:
                self._controller.reset_history()
            self._last_stamp = stamp
            self._last_timing_s = time.monotonic()
            previous_settings = self._controller.settings
            selected_settings = self._controller.observe_frame(timing, 1e3 * self._last_timing_s)
        except UgvsegError as error:
            self._timing_error = str(error)
            return
        self._timing_error = ""
        has_switched = selected_settings != previous_settings
        # The frame's settings can also differ because ldls_node restarted, or because a user set its parameters.
        if has_switched or selected_settings != timing.settings:
            self._send_settings()
        if has_switched:
            self._switch_count += 1
        if timing.latency_ms > self._dynamic_parameters.values.target_latency_ms:
            self._late_frame_count += 1
        self._device = message.status[0].hardware_id
        self._fingerprints = RecordedFingerprints.from_timing(message.status[0].message, values)

    def _send_settings(self) -> None:
        """Set the scheduled settings in one atomic request. It is asynchronous, because `ldls_node` may not respond."""
        if self._settings_request:
            self._client.remove_pending_request(self._settings_request)
        if self._client.service_is_ready():
            settings = get_scheduled_values(self._controller.settings)
            parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in settings.items()]
            self._settings_request = self._client.call_async(SetParametersAtomically.Request(parameters=parameters))

    def _on_timer(self) -> None:
        idle_s = time.monotonic() - self._last_timing_s
        errors = self._list_errors()  # Before _send_settings, which replaces the completed request.
        if idle_s > TIMER_PERIOD_S:
            self._send_settings()  # A node that has just started then has the settings before its first frame.
        self._publish_diagnostics(errors, self._list_warnings(idle_s))

    def _list_errors(self) -> list[str]:
        errors = [self._timing_error] if self._timing_error else []
        request = self._settings_request
        response = request.result() if request and request.done() else None
        if response and not response.result.successful:
            errors.append(f"{self._ldls_name} rejected the settings: {response.result.reason}")
        return errors

    def _list_warnings(self, idle_s: float) -> list[str]:
        if not self._client.service_is_ready():
            return [f"waiting for {self._ldls_name}; if it has another name, set the parameter ldls_node"]
        if idle_s > FRAME_TIMEOUT_S:
            return [f"no frames from {self._ldls_name}"]
        return status.find_warnings(self._controller, self._fingerprints)

    def _publish_diagnostics(self, errors: list[str], warnings: list[str]) -> None:
        if errors:
            level = ERROR
        elif warnings:
            level = WARN
        else:
            level = OK
        messages = errors + warnings or ["meeting the latency target"]
        curve_hardware = status.describe_hardware_mismatch(self._controller.curve, self._machine, self._device)
        if curve_hardware:
            messages.append(
                f"scaling a curve from other hardware ({curve_hardware}); run `ugvseg profile` on this machine"
            )
        message = "; ".join(messages)
        if message != self._logged_message:
            self._logged_message = message
            logger.log(logging.INFO if level == OK else logging.WARNING, message)
        values = status.get_status_values(self._controller) | {
            "task": self._dynamic_parameters.values.task,
            "switches": self._switch_count,
            "late_frames": self._late_frame_count,
        }
        self._diagnostics.publish_status(Status(level, message, values), self._machine.processor)


def main() -> None:
    sys.exit(run_node("scheduler_node", SchedulerNode))


if __name__ == "__main__":
    main()
