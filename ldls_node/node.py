"""The ROS adapter of `ldls_node`. Its callbacks only synchronize messages; `Worker` processes frames in its thread."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy._rclpy_pybind11 import RCLError
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn

from ldls_node.parameters import DYNAMIC_GROUP, NODE_GROUP, OBSTACLE_GROUP, DynamicParameters
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.ros.inputs import SensorInputs
from ldls_node.ros.publishers import Publishers
from ldls_node.streaming.health import HealthMonitor, format_error
from ldls_node.streaming.worker import Worker
from ugvseg.errors import UgvsegError
from ugvseg.networks.model import Model, load_model
from ugvseg.ros import qos
from ugvseg.ros.dds import MESSAGE_LOSS_HINT
from ugvseg.ros.diagnostics import DiagnosticsPublisher, get_status_values
from ugvseg.ros.parameters import DynamicParameterStore, declare_read_only_group, describe_unknown_overrides
from ugvseg.ros.run import destroy_on_error, run_node
from ugvseg.ros.status import ERROR, WARN, Status
from ugvseg.ros.subscription import resolve_topic
from ugvseg.sensors.decoding import SynchronizedScan
from ugvseg.sensors.messages import deserialize_message

logger = logging.getLogger("ldls_node")

DIAGNOSTICS_PERIOD_S = 1.0
GIL_YIELD_S = 0.002
"""The executor sleeps this long after submitting a scan, so that it does not hold the GIL while the worker decodes."""


class LdlsNode(LifecycleNode):  # type: ignore[misc]
    """Configuration loads the model and starts the worker. Activation subscribes to the sensors."""

    def __init__(self) -> None:
        # Set first: from Kilted on, rclpy's shutdown calls destroy_node even if this constructor raised.
        self._worker: Worker | None = None
        super().__init__("ldls_node")
        self._model: Model | None = None
        self._transition_error: Exception | None = None
        self._health = HealthMonitor(MESSAGE_LOSS_HINT)
        with destroy_on_error(self):
            self._node_parameters = declare_read_only_group(self, NODE_GROUP)
            self._obstacle_rules = declare_read_only_group(self, OBSTACLE_GROUP)
            self._dynamic_parameters = DynamicParameterStore(self, DYNAMIC_GROUP, validate_change=self._validate_change)
            self._inputs = SensorInputs(self, self._on_scan, self._health.report_fault, self._is_surround_enabled)
            self._output_publishers = Publishers(self)
            for message in describe_unknown_overrides(self):
                logger.warning("%s", message)

            self._diagnostics = DiagnosticsPublisher(self)
            self._scheduler_name = resolve_topic(self, self._node_parameters.scheduler)
            self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, qos.SENSOR, raw=True)
            steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
            self.create_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=steady_clock)

            state_service = self._service_change_state
            state_service.callback = partial(_reject_invalid_transition, state_service.callback)
            if self._node_parameters.autostart:
                self._configure_and_activate()

    def on_configure(self, _: LifecycleState) -> TransitionCallbackReturn:
        logger.info("loading the model; the first start on a machine also compiles kernels, which can take minutes")
        model_directory = self._node_parameters.model
        try:
            self._model = load_model(Path(model_directory) if model_directory else None)
            self._validate_change(self._dynamic_parameters.values)
            self._worker = self._start_worker(self._model)
            self._output_publishers.publish_classes(self._model.classes)
        except Exception as error:
            self.on_cleanup()
            return self._record_failure(error)
        self._transition_error = None
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, _: LifecycleState) -> TransitionCallbackReturn:
        assert self._worker
        try:
            self._inputs.subscribe_all()
        except Exception as error:
            return self._record_failure(error)
        self._transition_error = None
        self._health.reset_input_counts()
        topics = ", ".join(state.topic for state in self._inputs.get_states())
        logger.info("running on %s; subscribed to %s", self._worker.description, topics)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, _: LifecycleState) -> TransitionCallbackReturn:
        assert self._worker
        self._inputs.unsubscribe_all()
        self._worker.discard_queued_scan()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, _: LifecycleState | None = None) -> TransitionCallbackReturn:
        self._inputs.unsubscribe_all()
        if self._worker:
            self._worker.close()
        self._worker = None
        self._model = None
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_cleanup
    on_error = on_cleanup

    def destroy_node(self) -> None:
        if self._worker:
            self.on_cleanup()
        super().destroy_node()

    def _configure_and_activate(self) -> None:
        for trigger_transition in (self.trigger_configure, self.trigger_activate):
            trigger_transition()
            if self._transition_error:
                raise self._transition_error

    def _start_worker(self, model: Model) -> Worker:
        create_segmenter = partial(Segmenter, model, self._node_parameters.device, obstacle_rules=self._obstacle_rules)
        return Worker(
            create_segmenter, self._inputs.decode_scan, self._get_frame_settings, self._output_publishers, self._health
        )

    def _get_frame_settings(self) -> FrameSettings:
        # Called in the worker's thread. Read `values` only once, since the executor may replace it at any time.
        parameters = self._dynamic_parameters.values
        return FrameSettings(parameters.settings, parameters.surround)

    def _record_failure(self, error: Exception) -> TransitionCallbackReturn:
        """Store and log the cause of a failed transition. rclpy discards a transition's exception without logging."""
        self._transition_error = error
        if not self._node_parameters.autostart:
            logger.error("cannot start: %s", format_error(error))
        return TransitionCallbackReturn.FAILURE

    def _validate_change(self, parameters: DynamicParameters) -> None:
        if parameters.surround and self._model:
            self._model.require_lidar()

    def _is_surround_enabled(self) -> bool:
        return self._dynamic_parameters.values.surround

    def _on_scan(self, synchronized_scan: SynchronizedScan) -> None:
        assert self._worker
        is_worker_idle = self._worker.submit_scan(synchronized_scan)
        if is_worker_idle:
            time.sleep(GIL_YIELD_S)

    def _on_diagnostics(self, data: bytes) -> None:
        # Every node of the robot publishes on /diagnostics, so this search avoids deserializing most messages.
        if self._scheduler_name.encode() not in data:
            return
        try:
            statuses = deserialize_message(data, "diagnostic_msgs/msg/DiagnosticArray").status
        except UgvsegError:
            return
        for status in statuses:
            if status.name == self._scheduler_name:
                self._health.record_scheduler_target(get_status_values(status).get("target_latency_ms", "unknown"))

    def _publish_diagnostics(self) -> None:
        hardware_id = self._worker.description if self._worker else "none"
        self._diagnostics.publish_status(self._compute_status(), hardware_id)

    def _compute_status(self) -> Status:
        worker = self._worker
        input_states = self._inputs.get_states()
        if worker and input_states:
            worker.check_progress()
            incompatibilities = self._output_publishers.describe_incompatible_subscribers()
            if incompatibilities:
                self._health.report_fault("subscriber QoS", WARN, incompatibilities[0])
            status = self._health.compute_status(input_states, worker.dropped_count)
            status.values.update(skipped_warming_up=worker.warmup_skipped_count, device=worker.description)
            return status
        if self._transition_error:
            return Status(ERROR, f"cannot start: {format_error(self._transition_error)}")
        return Status(WARN, "inactive" if worker else "not configured")


def _reject_invalid_transition(change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """In rclpy, a request for an invalid transition, such as a second `configure`, raises and ends the process."""
    try:
        return change_state(request, response)
    except RCLError:
        response.success = False
        return response


def main() -> None:
    # Sending a cloud synchronously takes milliseconds, during which rclpy holds the GIL. Fast DDS's thread does not.
    os.environ.setdefault("RMW_FASTRTPS_PUBLICATION_MODE", "ASYNCHRONOUS")
    exit_status = run_node("ldls_node", LdlsNode)
    if threading.active_count() > 1:
        os._exit(exit_status)  # The worker is blocked in an engine build, and interpreter shutdown would abort.
    sys.exit(exit_status)


if __name__ == "__main__":
    main()
