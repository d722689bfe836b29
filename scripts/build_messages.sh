#!/usr/bin/env bash
# Generate the standard messages that the ROS 2 wheels lack, from scripts/messages, into the venv given.
# Their names and fields are the standard ones, so they talk to any other ROS 2 node.
set -euo pipefail

venv=$(realpath "$1")
messages=$(dirname "$(realpath "$0")")/messages
python=$venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The wheels' CMake files name the Python and the NumPy of the machine that built them.
include=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
numpy=$("$python" -c 'import numpy; print(numpy.get_include())')
sed -i -E -e "s|/opt/python/[^/]+/include/python3\.[0-9]+|$include|g" -e "s|[^;\"]+/numpy/_?core/include|$numpy|g" \
    "$venv"/share/*/cmake/*generator_pyExport.cmake

for package_directory in "$messages"/*/; do
    package=$(basename "$package_directory")
    echo "Generating $package"
    mkdir -p "$work/$package/msg"
    cp "$package_directory"/*.msg "$work/$package/msg"
    cp "$messages/CMakeLists.txt" "$work/$package"
    sed "s/PACKAGE/$package/" "$messages/package.xml.in" >"$work/$package/package.xml"
    (
        export PATH=$venv/bin:$PATH AMENT_PREFIX_PATH=$venv CMAKE_PREFIX_PATH=$venv
        cmake -S "$work/$package" -B "$work/build/$package" -DPACKAGE="$package" -DBUILD_TESTING=OFF \
            -DCMAKE_INSTALL_PREFIX="$venv" -DPython3_EXECUTABLE="$python" &&
            cmake --build "$work/build/$package" --parallel 2 --target install
    ) >"$work/log" 2>&1 || { tail -n 40 "$work/log" >&2; exit 1; }
done
