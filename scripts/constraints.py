"""Print the pip constraints for this venv: the lock file for its Python and for the system's NumPy."""

import re
import sys
from importlib.metadata import Distribution, distributions
from pathlib import Path

LOCK_DIRECTORY = Path(__file__).parents[1] / "requirements/locks"
UPPER_BOUND = re.compile(r"([\w.-]+)[^;]*(==|~=|<)")
"""Matches a requirement that limits the version from above, and captures its name."""
CUDA_PREFIXES = ("cuda-", "nvidia-")


def has_numpy_1() -> bool:
    """ROS 2, TensorRT and JetPack's torch, when built against NumPy 1, fail to import under NumPy 2."""
    return any(numpy.version.startswith("1.") for numpy in distributions(name="numpy"))


def find_custom_torch() -> Distribution | None:
    """Return a torch that must not be replaced: the system's, such as JetPack's, or a build such as `2.16.0+cpu`."""
    for torch in distributions(name="torch"):
        install_directory = Path(str(torch.locate_file("")))
        is_in_venv = install_directory.is_relative_to(sys.prefix)
        if "+" in torch.version or not is_in_venv:
            return torch
    return None


def remove_torch_pins(pins: list[str], torch_requirements: list[str]) -> list[str]:
    """Remove torch's pin, and the pins of the packages whose versions that torch build pins."""
    matches = filter(None, map(UPPER_BOUND.match, torch_requirements))
    prefixes = {match[1].lower().replace("_", "-") + "==" for match in matches} - {"numpy=="}
    if any(prefix.startswith(CUDA_PREFIXES) for prefix in prefixes):
        prefixes.update(CUDA_PREFIXES)  # NVIDIA's wheels pin each other.
    return [pin for pin in pins if not pin.startswith(("torch==", *prefixes))]


def read_pins() -> list[str]:
    needs_numpy_1 = has_numpy_1()
    suffix = "-numpy1" if needs_numpy_1 else ""
    path = LOCK_DIRECTORY / f"python{sys.version_info.major}.{sys.version_info.minor}{suffix}.txt"
    if not path.exists():
        print(f"There is no lock file {path.name}, so the latest releases are installed.", file=sys.stderr)
        return ["numpy<2"] if needs_numpy_1 else []
    return path.read_text().splitlines()


def main() -> None:
    pins = read_pins()
    if torch := find_custom_torch():
        pins = remove_torch_pins(pins, torch.requires or [])
    print("\n".join(pins))


if __name__ == "__main__":
    main()
