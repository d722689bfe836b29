"""Pack the code, the missing wheels and six real frames into one file, for an x86-64 GPU machine with no network.

There, `python3 gpu-checks.pyz` runs every GPU check. It needs UGVSEG_DATA here; docs/gpu.md has the details.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.utils import canonicalize_name

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))

from gpu_checks.offline import PAYLOAD_NAME, PYTHON_VERSION_NAME
from gpu_checks.steps import SEQUENCES

ROOT = Path(__file__).resolve().parents[1]
MAX_ARCHIVE_MB = 60
PREINSTALLED_PACKAGES = (
    *("cuda-bindings", "matplotlib", "numba", "numpy", "onnx", "onnxruntime", "opencv-python-headless"),
    *("llvmlite", "pillow", "pip", "scipy", "setuptools", "torch"),
)
"""The packages that the GPU machine must have. Together they are far larger than `MAX_ARCHIVE_MB`."""
CHECK_REQUIREMENTS = ("catkin-pkg", "mako", "pytest", "pytools", "safetensors", "wheel")
"""The packages that the checks and the builds of PyCUDA and the messages need, besides ugvseg's own requirements."""
UNUSED_PACKAGES = ("colcon-bash", "colcon-core", "colcon-recursive-crawl", "colcon-ros")
GLIBC_MINOR_VERSIONS = range(17, 36)
"""Up to the glibc of Ubuntu 22.04."""
XZ_OPTIONS = "--threads=1 --x86 --lzma2=preset=4,dict=64MiB"
"""The dictionary spans the three copies of Fast DDS's 19 MB library that its wheel contains."""


def read_installed_pins(path: Path) -> set[str]:
    """Return `name==version` for each line of the output of `pip freeze` or `pip list`."""
    rows = re.findall(r"^\s*([A-Za-z0-9][\w.-]*)[ \t=]+(\d\S*)", path.read_text("utf-8-sig"), re.MULTILINE)
    return {f"{canonicalize_name(name)}=={version}" for name, version in rows}


def get_lock_path(python_version: str) -> Path:
    """The null device for a Python version that has no lock file."""
    path = ROOT / f"requirements/locks/python{python_version}.txt"
    return path if path.exists() else Path(os.devnull)


def resolve_packages(python_version: str, directory: Path) -> list[str]:
    """Return `name==version`, as locked, of each required package that is not in `PREINSTALLED_PACKAGES`."""
    (directory / "extra.txt").write_text("\n".join(CHECK_REQUIREMENTS))
    (directory / "excluded.txt").write_text("\n".join([*PREINSTALLED_PACKAGES, *UNUSED_PACKAGES]))
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate"]
    command += ["--python-version", python_version, "--python-platform", "x86_64-manylinux_2_35"]
    command += ["--constraints", str(get_lock_path(python_version)), "--excludes", str(directory / "excluded.txt")]
    command += ["setup.py", "requirements/ros-wheels.txt", str(directory / "extra.txt")]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def download_packages(pins: list[str], python_version: str, directory: Path) -> None:
    """PyCUDA remains a source archive: the GPU machine compiles it against its own CUDA."""
    pip = [sys.executable, "-m", "pip", "--quiet", "download", "--no-deps", "--dest", str(directory)]
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in GLIBC_MINOR_VERSIONS]
    platforms.append("--platform=manylinux2014_x86_64")
    subprocess.run([*pip, f"--python-version={python_version}", *platforms, *pins], check=True)
    pycuda = ["--constraint", str(get_lock_path(python_version)), "--requirement", "requirements/pycuda.txt"]
    subprocess.run([*pip, *pycuda], cwd=ROOT, check=True)
    (directory / "requirements.txt").write_text("\n".join(pins))


def decompress_wheel(path: Path) -> None:
    """Store the members uncompressed. One xz stream over all such wheels is under half of their original size."""
    with zipfile.ZipFile(path) as compressed:
        members = [(member, compressed.read(member)) for member in compressed.infolist()]
    with zipfile.ZipFile(path, "w") as stored:
        for member, content in members:
            stored.writestr(member, content, zipfile.ZIP_STORED)


def copy_source(directory: Path) -> None:
    """The working tree with its uncommitted changes, without the files that git ignores."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.split("\0")
    for name in names:
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name, follow_symlinks=False)


def write_archive(path: Path, directory: Path, data_directory: Path, python_version: str) -> None:
    """Write a zip application whose `__main__` is `gpu_checks.offline`."""
    command = ["tar", "--create", "--xz", "--dereference", "--mode=u+w", "--sort=name", "--file", PAYLOAD_NAME]
    (directory / "data").symlink_to(data_directory)
    command += ["wheels", "ugvseg", *(f"data/{sequence}" for sequence in SEQUENCES)]
    subprocess.run(command, cwd=directory, env=os.environ | {"XZ_OPT": XZ_OPTIONS}, check=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__main__.py", "from gpu_checks.offline import main\n\nraise SystemExit(main())\n")
        archive.writestr(PYTHON_VERSION_NAME, python_version)
        archive.write(directory / PAYLOAD_NAME, PAYLOAD_NAME)
        for module in ROOT.glob("benchmarks/gpu_checks/*.py"):
            archive.write(module, f"gpu_checks/{module.name}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-checks.pyz"), help="default: %(default)s")
    parser.add_argument("--python-version", default="3.12", help="the GPU machine's version; default: %(default)s")
    parser.add_argument("--installed", type=Path, help="its `pip freeze` output; these packages are omitted")
    parser.add_argument("--pycuda-wheel", type=Path, help="a wheel for that machine, to avoid compiling there")
    arguments = parser.parse_args()
    arguments.data_directory = Path(os.environ.get("UGVSEG_DATA", "")).resolve()
    if not all((arguments.data_directory / sequence).is_dir() for sequence in SEQUENCES):
        parser.error(f"set UGVSEG_DATA to a directory with {' and '.join(SEQUENCES)}")
    for path in filter(None, [arguments.installed, arguments.pycuda_wheel]):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    installed_pins = read_installed_pins(arguments.installed) if arguments.installed else set()
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        pins = [pin for pin in resolve_packages(arguments.python_version, directory) if pin not in installed_pins]
        print(f"Downloading {len(pins)} wheels and the source of PyCUDA", flush=True)
        download_packages(pins, arguments.python_version, directory / "wheels")
        if arguments.pycuda_wheel:
            shutil.copy(arguments.pycuda_wheel, directory / "wheels")
        for wheel in directory.glob("wheels/*.whl"):
            decompress_wheel(wheel)
        copy_source(directory / "ugvseg")
        print("Compressing, which takes 1 to 2 minutes", flush=True)
        write_archive(arguments.out, directory, arguments.data_directory, arguments.python_version)
    size_mb = arguments.out.stat().st_size / 1e6
    if size_mb >= MAX_ARCHIVE_MB:
        sys.exit(f"{arguments.out} has {size_mb:.1f} MB, over the limit of {MAX_ARCHIVE_MB}; pass --installed")
    print(f"Wrote {arguments.out}, {size_mb:.1f} MB. On the GPU machine, run: python3 {arguments.out.name}")


if __name__ == "__main__":
    main()
