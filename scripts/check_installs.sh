#!/usr/bin/env bash
# Install the last commit by each of the three methods, and run its demo outside the checkout with empty caches.
# The wheel and the git URL get a venv with no ROS and no torch. It needs minutes and PyPI, so CI does not run it.
#   scripts/check_installs.sh [wheel|git|colcon]...
set -euo pipefail

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$repository" src/ugvseg
python=${PYTHON:-$(src/ugvseg/scripts/find_python.sh)}
"$python" -m venv venv
pip=(venv/bin/python -m pip --quiet --disable-pip-version-check)
unset PYTHONPATH

[ $# -gt 0 ] || set -- wheel git colcon
for install_method in "$@"; do
    command=(venv/bin/ugvseg)
    case $install_method in
    wheel)
        "${pip[@]}" wheel --no-deps --wheel-dir wheels src/ugvseg/
        "${pip[@]}" install wheels/*.whl
        ;;
    git) "${pip[@]}" install "git+file://$work/src/ugvseg" ;;
    colcon)
        "${pip[@]}" install src/ugvseg/ --requirement <(grep ^colcon src/ugvseg/requirements/ros-wheels.txt)
        "${pip[@]}" uninstall --yes ugvseg
        COLCON_HOME=$work venv/bin/python -m colcon build --base-paths src
        command=(bash -c 'source install/setup.bash && exec install/ugvseg/lib/ugvseg/ugvseg "$@"' --)
        ;;
    *) echo "Unknown installation method $install_method: choose from wheel, git and colcon." >&2 && exit 2 ;;
    esac
    TIMEFORMAT="== $install_method: the demo took %0R s, and %0U s of CPU time"
    time NUMBA_CACHE_DIR=$work/$install_method/kernels XDG_CACHE_HOME=$work/$install_method/cache "${command[@]}" demo --out "$install_method/demo"
    test -s "$install_method/demo/report.html"
    [ "$install_method" = colcon ] || "${pip[@]}" uninstall --yes ugvseg
done
