"""Every check and timing that needs a GPU. It exits with 1 if a check fails, times out or misses its target.

It needs PyCUDA, the `dev` extra, a CUDA build of torch, compute-sanitizer on the PATH, and ROS 2 for two steps.
"""

import os
import sys
from pathlib import Path

from gpu_checks import steps
from gpu_checks.runner import Runner, report_results

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    parser = steps.create_argument_parser(__doc__, ROOT / "benchmarks/results/gpu")
    arguments = parser.parse_args()
    if not os.environ.get("UGVSEG_DATA"):
        parser.error("set UGVSEG_DATA to the directory of real data, which docs/measurements.md describes")
    data_directory = Path(os.environ["UGVSEG_DATA"]).resolve()
    environment = os.environ | steps.ENVIRONMENT | {"UGVSEG_DATA": str(data_directory)}
    groups = steps.select_steps(steps.list_check_groups(sys.executable), arguments.steps)
    groups = steps.scale_timeouts(groups, arguments.timeout_factor)
    results = Runner(ROOT, arguments.out, environment).run_groups(groups)
    return report_results(results, arguments.out)


if __name__ == "__main__":
    sys.exit(main())
