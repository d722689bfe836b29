"""Count the 2 MB clouds at 10 Hz that produce a result, with default settings and drivers that have no DDS profile."""

import os
import time
from pathlib import Path

from support.drivers import PERIOD_NS, start_ldls_harness
from support.ros import open_probe_node, qos

from ugvseg.logs import open_log

SCAN_COUNT = 200


def main() -> None:
    with open_log(Path(os.environ["UGVSEG_DATA"]) / "kitti_raw") as log:
        frames = list(log.frames())
    node_environment = dict(os.environ)
    os.environ["FASTDDS_BUILTIN_TRANSPORTS"] = "DEFAULT"  # The drivers in this process use Fast DDS's defaults.
    view = frames[0].views[0]
    print(f"clouds of {len(frames[0].scan.xyz) * 16 / 1e6:.2f} MB, images of {view.rgb.size / 1e6:.2f} MB")
    parameters = {"device": "auto", "cameras": [view.name]}
    for profile_name, profile in (("reliable", qos.RESULT), ("best-effort", qos.SENSOR)):
        with (
            open_probe_node() as robot,
            start_ldls_harness(robot, parameters, profile, env=node_environment) as harness,
        ):
            harness.wait_until_ready(frames[0])
            result_count = 0
            start_s = time.monotonic()
            for index in range(SCAN_COUNT):
                harness.publish_frame(frames[index % len(frames)])
                next_scan_s = start_s + (index + 1) * PERIOD_NS / 1e9
                time.sleep(max(0.0, next_scan_s - time.monotonic()))
                result_count += len(harness.points.pop_messages())
            time.sleep(0.5)
            result_count += len(harness.points.pop_messages())
            timings = [harness.wait_for_timing() for _ in range(harness.timings.message_count)]
            labelled_count = sum(timing.points_in_view > 0 for timing in timings)
            print(
                f"{profile_name:12} {result_count} results for {SCAN_COUNT} scans, {labelled_count} with labels; "
                f"{timings[-1].dropped} dropped"
            )


if __name__ == "__main__":
    main()
