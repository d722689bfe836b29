"""Install ugvseg from this archive into a temporary venv, with no network, and run every GPU check.

It exits with 1 if a check fails, times out or misses its target.
"""

import os
import site
import sys
import tempfile
import time
import venv
import zipfile
from pathlib import Path

from gpu_checks import steps
from gpu_checks.runner import Runner, Step, report_results

TIME_LIMIT_S = 470
PAYLOAD_NAME = "payload.tar.xz"
"""Unpacks to `ugvseg` (the repository), `data` and `wheels`."""
PYTHON_VERSION_NAME = "python-version"


def create_venv(directory: Path) -> str:
    """Create a venv that can also import this interpreter's packages, and return its interpreter.

    `system_site_packages` would give only those of the base installation, and GPU images keep torch in a venv.
    """
    venv.create(directory, symlinks=True)
    site_directories = [site.getusersitepackages(), *site.getsitepackages()]
    (site_packages,) = directory.glob("lib/python*/site-packages")
    (site_packages / "machine.pth").write_text("\n".join(site_directories))
    # cuda-pathfinder searches for NVIDIA's wheels in the venv's own site-packages, not on sys.path.
    nvidia_directories = [Path(name, "nvidia") for name in site_directories if Path(name, "nvidia").is_dir()]
    if nvidia_directories:
        (site_packages / "nvidia").symlink_to(nvidia_directories[0])
    return str(directory / "bin/python")


def list_setup_groups(python: str, work_directory: Path) -> list[list[Step]]:
    install = [python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--no-build-isolation"]
    install += ["--find-links", str(work_directory / "wheels")]
    unpack = [python, "-m", "tarfile", "--extract", str(work_directory / PAYLOAD_NAME), str(work_directory)]
    requirements = ["--requirement", str(work_directory / "wheels/requirements.txt")]
    return [
        [Step("unpack", unpack, 60, required=True)],
        [Step("wheels", [*install, *requirements], 60, required=True)],
        [
            Step("pycuda", [*install, "--requirement", "requirements/pycuda.txt"], 200, required=True),
            Step("messages", ["scripts/build_messages.sh", str(work_directory / "venv")], 100),
            steps.create_measurement_step(python, "numba", 150),
            Step("torch", [python, "-c", "import torch; torch.ones(1, device='cuda')"], 150),
        ],
    ]


def build_environment(work_directory: Path) -> dict[str, str]:
    library_paths = [os.environ.get(name) for name in ("LIBRARY_PATH", "LD_LIBRARY_PATH")]
    return {
        **os.environ,
        **steps.ENVIRONMENT,
        # PyCUDA's build finds the toolkit from nvcc's path, and links to its stub of libcuda or to the driver's.
        "PATH": f"/usr/local/cuda/bin:{os.environ['PATH']}",
        "LIBRARY_PATH": ":".join(filter(None, library_paths)),
        "PYTHONPATH": str(work_directory / "ugvseg"),
        "AMENT_PREFIX_PATH": str(work_directory / "venv"),
        "_ROS_WHEELS_BOOTSTRAP_COMPLETE": "",  # Set if this interpreter has ROS wheels too; the venv needs its own.
        "UGVSEG_DATA": str(work_directory / "data"),
        "XDG_CACHE_HOME": str(work_directory / "cache"),
    }


def main() -> int:
    start_s = time.monotonic()
    parser = steps.create_argument_parser(__doc__, Path("gpu-results"))
    parser.add_argument("--keep", type=Path, help="install into this new directory, and keep it for debugging")
    arguments = parser.parse_args()
    if arguments.keep and arguments.keep.exists():
        parser.error(f"--keep: {arguments.keep} already exists")
    with tempfile.TemporaryDirectory(prefix="ugvseg-gpu-") as temporary, zipfile.ZipFile(sys.argv[0]) as archive:
        expected_version = archive.read(PYTHON_VERSION_NAME).decode()
        actual_version = "{}.{}".format(*sys.version_info)
        if actual_version != expected_version:
            parser.error(
                f"the wheels are for Python {expected_version}, but this is {actual_version}; "
                f"pack again with --python-version {actual_version}"
            )
        work_directory = (arguments.keep or Path(temporary)).resolve()
        archive.extract(PAYLOAD_NAME, work_directory)
        (work_directory / "ugvseg").mkdir()
        python = create_venv(work_directory / "venv")
        groups = list_setup_groups(python, work_directory)
        groups += steps.select_steps(steps.list_check_groups(python), arguments.steps)
        groups = steps.scale_timeouts(groups, arguments.timeout_factor)
        deadline_s = start_s + arguments.timeout_factor * TIME_LIMIT_S
        runner = Runner(work_directory / "ugvseg", arguments.out, build_environment(work_directory), deadline_s)
        exit_status = report_results(runner.run_groups(groups), arguments.out)
    print(f"Finished in {time.monotonic() - start_s:.0f} s")
    return exit_status
