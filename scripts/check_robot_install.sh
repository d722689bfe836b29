#!/usr/bin/env bash
# Follow the robot's steps of docs/setup.md in a copy of the working tree, and label one real frame.
# The "system" has Ubuntu's old NumPy, coverage and colcon, but no ROS 2. It needs UGVSEG_DATA, and `make setup` here.
#   scripts/check_robot_install.sh PYTHON [MAKE_TARGET]   a Python 3.10 or 3.12; the target is setup or demo
set -euo pipefail

MIN_AGREEMENT=0.99
repository=$(realpath "$(dirname "$0")/..")
reference_bin=$(realpath "${VENV:-$repository/.venv}")/bin
sequence=$(realpath -e "${UGVSEG_DATA:?must name the directory of real data}/semantickitti/sequences/07")
python=$(realpath --no-symlinks "$(command -v "${1:?name a Python 3.10 or 3.12}")")
make_target=${2:-setup}
case $("$python" --version) in
"Python 3.10."*) ros_distro=humble system_packages=(numpy==1.21.5 coverage==6.2) ;;
"Python 3.12."*) ros_distro=jazzy system_packages=(numpy==1.26.4 coverage==7.4.4) ;;
*) echo "$python is neither Python 3.10 nor 3.12." >&2 && exit 2 ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/src/ugvseg" "$work/one_frame"/{velodyne,image_2}
git -C "$repository" ls-files -z --cached --others --exclude-standard |
    tar --create --directory "$repository" --null --files-from - --ignore-failed-read |
    tar --extract -C "$work/src/ugvseg"
cd "$work"
cp "$sequence"/*.txt one_frame
cp "$sequence/velodyne/000000.bin" one_frame/velodyne
cp "$sequence/image_2/000000.png" one_frame/image_2

echo "== Labelling the frame with $reference_bin/ugvseg, for reference"
"$reference_bin/ugvseg" segment one_frame --device cpu --out expected/view
"$reference_bin/ugvseg" segment one_frame --device cpu --out expected/surround --surround

(
    # A venv with --system-site-packages imports from the user's site as from apt's, so the user's site simulates apt's.
    export PYTHONUSERBASE=$work/system XDG_CACHE_HOME=$work/cache COLCON_HOME=$work ROS_DISTRO=$ros_distro
    unset PYTHONPATH VENV
    pip_install=("$python" -m pip install --quiet --user --ignore-installed --break-system-packages)
    pip_install+=(--disable-pip-version-check --no-warn-script-location --no-warn-conflicts --no-compile)
    echo "== Installing the system's packages: colcon ${system_packages[*]}"
    mapfile -t colcon_pins < <(grep -E '^colcon-[a-z-]+==' "$repository/requirements/locks/python3.14.txt")
    "${pip_install[@]}" "${colcon_pins[@]}" "${system_packages[@]}"

    echo "== make $make_target"
    PIP_QUIET=1 make --directory src/ugvseg "$make_target" PYTHON="$python"
    src/ugvseg/.venv/bin/python -c '
import ugvseg.networks.sessions  # First, since it switches off the telemetry of onnxruntime.
import platform, numba, numpy, onnxruntime
print(platform.machine(), "Python", platform.python_version(), end="")
print("", *(f"{module.__name__} {module.__version__}" for module in (numpy, numba, onnxruntime)), sep=", ")
assert numpy.__version__.startswith("1.26."), "the venv must stay on the NumPy 1 of the system"'

    echo "== colcon build"
    src/ugvseg/.venv/bin/python -m colcon build --base-paths src --packages-select ugvseg >colcon.log ||
        { cat colcon.log && exit 1; }
    set +u
    source install/setup.bash

    echo "== Labelling the frame with the installed package"
    install/ugvseg/lib/ugvseg/ugvseg segment one_frame --out actual/view
    install/ugvseg/lib/ugvseg/ugvseg segment one_frame --out actual/surround --surround
)

"$reference_bin/python" -c '
import sys
import numpy as np

agreements = []
for mode in ("view", "surround"):
    expected, actual = (np.fromfile(f"{run}/{mode}/labels/000000.label", np.uint32) for run in ("expected", "actual"))
    is_labelled = (expected != 0) | (actual != 0)
    agreements.append(np.mean(expected[is_labelled] == actual[is_labelled]))
    print(f"== {mode}: {agreements[-1]:.2%} of {is_labelled.sum():,} labels equal the reference")
if not all(agreement >= float(sys.argv[1]) for agreement in agreements):
    sys.exit(f"At least {float(sys.argv[1]):.0%} must be equal.")' "$MIN_AGREEMENT"
