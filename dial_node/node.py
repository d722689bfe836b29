"""The ROS adapter of `dial_node`, which proposes one round from its parameters and then publishes it for RViz."""

import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from dial_node.markers import build_markers, build_uncertainty_cloud, select_display_frame
from dial_node.parameters import DISPLAY_GROUP, LOG_GROUP, REQUEST_GROUP
from dial_node.propose import Progress, Proposal, propose_round
from ugvseg.errors import UgvsegError
from ugvseg.ros import qos
from ugvseg.ros.diagnostics import DiagnosticsPublisher
from ugvseg.ros.parameters import declare_read_only_group, describe_unknown_overrides
from ugvseg.ros.run import destroy_on_error, run_node
from ugvseg.ros.status import ERROR, OK, Status

DIAGNOSTICS_PERIOD_S = 0.5
LOG_THROTTLE_S = 5.0


class DialNode(Node):  # type: ignore[misc]
    """A worker thread computes the proposal, and a timer publishes its progress and result."""

    def __init__(self) -> None:
        # Set first: from Kilted on, rclpy's shutdown calls destroy_node even if this constructor raised.
        self._stop_event = threading.Event()
        self._thread_pool = ThreadPoolExecutor(1, "dial")
        super().__init__("dial_node")
        self._progress = Progress("Starting")
        self._is_proposal_published = False
        with destroy_on_error(self):
            request = declare_read_only_group(self, REQUEST_GROUP)
            log_options = declare_read_only_group(self, LOG_GROUP).to_log_options()
            self._display_parameters = declare_read_only_group(self, DISPLAY_GROUP)
            # A round is stored permanently, so a misspelt parameter is an error here, not a warning.
            unknown_parameter_messages = describe_unknown_overrides(self)
            if unknown_parameter_messages:
                raise UgvsegError("; ".join(unknown_parameter_messages))

            self._marker_publisher = self.create_publisher(MarkerArray, "~/discs", qos.LATCHED)
            self._cloud_publisher = self.create_publisher(PointCloud2, "~/uncertainty", qos.LATCHED)
            self._diagnostics = DiagnosticsPublisher(self)
            # The logs are read from files, so simulated time would never advance.
            steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
            self.create_timer(DIAGNOSTICS_PERIOD_S, self._on_timer, clock=steady_clock)
            self._proposal_future = self._thread_pool.submit(propose_round, request, log_options, self._on_progress)

    def destroy_node(self) -> None:
        self._stop_event.set()
        self._thread_pool.shutdown()
        super().destroy_node()

    def _on_progress(self, progress: Progress) -> None:
        if self._stop_event.is_set():
            raise CancelledError
        self._progress = progress

    def _on_timer(self) -> None:
        if not self._proposal_future.done():
            self._report_progress(self._progress)
            return
        try:
            proposal = self._proposal_future.result()
        except (UgvsegError, OSError) as error:
            self._diagnostics.publish_status(Status(ERROR, str(error)))
            raise UgvsegError(str(error)) from error
        if not self._is_proposal_published:
            self._publish_proposal(proposal)
            self._is_proposal_published = True
        values: dict[str, object] = {
            "round": proposal.round.number,
            "discs": len(proposal.round.discs),
            "value": proposal.round.value,
            "bound": proposal.round.bound,
            "gap": proposal.round.gap,
        }
        self._diagnostics.publish_status(Status(OK, "Done", values))

    def _report_progress(self, progress: Progress) -> None:
        message = progress.stage
        values: dict[str, object] = {}
        if progress.total_count:
            message += f": {progress.completed_count:,} of {progress.total_count:,} scans"
            values = {"scans_done": progress.completed_count, "scans": progress.total_count}
        self._diagnostics.publish_status(Status(OK, progress.stage, values))
        self.get_logger().info(message, throttle_duration_sec=LOG_THROTTLE_S)

    def _publish_proposal(self, proposal: Proposal) -> None:
        new_round = proposal.round
        maps_by_name = {site_map.name: site_map for site_map in proposal.maps}
        requested_name = self._display_parameters.show_map
        if requested_name and requested_name not in maps_by_name:
            self.get_logger().warning(f"there is no map {requested_name!r}; the maps are {', '.join(maps_by_name)}")
        site_map = maps_by_name.get(requested_name, maps_by_name[new_round.discs[0].map])
        frame_id, origin_m = select_display_frame(site_map)
        header = Header(frame_id=frame_id)  # With a zero stamp RViz uses the latest transform, whenever it starts.
        self._marker_publisher.publish(build_markers(site_map, new_round, header, origin_m))
        self._cloud_publisher.publish(build_uncertainty_cloud(site_map, header, origin_m))
        origin_text = f", whose origin is at {origin_m.tolist()} in {site_map.frame}" if origin_m.any() else ""
        self.get_logger().info(
            f"Round {new_round.number}: {len(new_round.discs)} disc(s), gap {new_round.gap:.3%}. "
            f"Open {proposal.project.map_path}. Publishing the map {site_map.name} in the frame {frame_id}{origin_text}"
        )


def main() -> None:
    sys.exit(run_node("dial_node", DialNode))


if __name__ == "__main__":
    main()
