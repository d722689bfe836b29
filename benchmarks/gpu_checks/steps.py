"""The list of GPU checks, and the options that select among them."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from gpu_checks.runner import Step

SEQUENCES = ("semantickitti/sequences/05", "semantickitti/sequences/07")
"""The logs under UGVSEG_DATA that every measurement reads."""
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
# The status of every API call is already checked, and one test reads back slots that no kernel writes.
SANITIZER = ("compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no", "--check-api-memory-access=no")
TRAINING_TESTS = ("test/ugvseg/training/test_training.py", "test/ugvseg_cli/test_retrain_commands.py")
"""These train on the GPU if torch detects one, and otherwise on the CPU."""
TORCH_GPU_CHECK = (
    "import sys, torch; torch.cuda.is_available() or sys.exit(f'torch {torch.__version__} detects no GPU')"
)
ENVIRONMENT = {
    "UGVSEG_NEED_GPU": "1",  # Without it, a test that cannot open the GPU is skipped, and its step passes.
    "PYTHONUNBUFFERED": "1",
}


def create_measurement_step(python: str, name: str, timeout_s: float, required: bool = False) -> Step:
    return Step(name, [python, "benchmarks/gpu_checks/measurements.py", name], timeout_s, required)


def create_training_step(python: str, pytest: list[str], timeout_s: float) -> Step:
    """The tests would also pass on the CPU, so the step first fails if torch detects no GPU."""
    check_command = shlex.join([python, "-c", TORCH_GPU_CHECK])
    test_command = shlex.join([*pytest, *TRAINING_TESTS])
    return Step("training", ["sh", "-c", f"{check_command} && {test_command}"], timeout_s)


def isolate_step(step: Step) -> Step:
    """Restrict the step's ROS 2 traffic to a private loopback interface."""
    return replace(step, command=["scripts/isolated.sh", *step.command])


def list_check_groups(python: str) -> list[list[Step]]:
    """Each timed step is alone in its group, for exclusive use of the GPU. The slow sanitizers run last."""
    pytest = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    kernel_tests = [*pytest, "test/ldls_node/backends/cuda/test_kernels.py", "-k", "real_gpu"]
    return [
        [create_measurement_step(python, "device", 120, required=True)],
        [Step("selftest", [python, "-m", "ugvseg_cli", "selftest"], 90)],
        [create_measurement_step(python, "frame", 60)],
        [create_measurement_step(python, "scaling", 30)],
        [create_measurement_step(python, "surround", 40)],
        [isolate_step(create_measurement_step(python, "node", 90))],
        [isolate_step(create_measurement_step(python, "replay", 90))],
        [create_measurement_step(python, "fault", 40)],
        [
            create_measurement_step(python, "accuracy", 90),
            create_training_step(python, pytest, 180),
            Step("kernels", kernel_tests, 120),
            *(Step(tool, [*SANITIZER, f"--tool={tool}", *kernel_tests], 180) for tool in SANITIZER_TOOLS),
        ],
    ]


def create_argument_parser(description: str, default_log_directory: Path) -> argparse.ArgumentParser:
    names = [step.name for group in list_check_groups("python") for step in group]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", nargs="+", choices=names, default=names, help="the checks to run; by default all")
    parser.add_argument("--out", type=Path, default=default_log_directory, help="the directory for the logs")
    parser.add_argument(
        "--timeout-factor", type=float, default=1.0, help="multiplies every timeout; use 20 if engines must be built"
    )
    return parser


def select_steps(groups: list[list[Step]], names: list[str]) -> list[list[Step]]:
    selected_groups = [[step for step in group if step.required or step.name in names] for group in groups]
    return [group for group in selected_groups if group]


def scale_timeouts(groups: list[list[Step]], factor: float) -> list[list[Step]]:
    return [[replace(step, timeout_s=factor * step.timeout_s) for step in group] for group in groups]
