#!/usr/bin/env bash
# Rewrite requirements/locks with the latest releases. `make lock` runs this with the uv of its venv.
#   scripts/update_locks.sh UV
set -euo pipefail

uv=$(realpath "$1")
cd "$(dirname "$0")/.."

# write_lock NAME PYTHON_VERSION LIMITS [REQUIREMENTS_FILE]
write_lock() {
    local path=requirements/locks/$1.txt limits=${3// /$'\n'} torch_pin
    local resolve=("$uv" pip compile --quiet --python "$(dirname "$uv")/python" --python-version "$2" --no-annotate)
    local x86=--python-platform=x86_64-manylinux_2_35 arm=--python-platform=aarch64-manylinux_2_35
    # torch is chosen first. Otherwise it is held back to an old release that accepts the latest CUDA wheels.
    torch_pin=$("${resolve[@]}" "$x86" --upgrade <(echo torch) --constraints <(echo "$limits") | grep ^torch==)
    "${resolve[@]}" "$x86" --upgrade --all-extras setup.py "${@:4}" --constraints <(echo "$limits"$'\n'"$torch_pin") \
        --custom-compile-command "make lock" --output-file "$path" >/dev/null
    # The packages for x86-64 include those for aarch64. This fails if the versions conflict there.
    "${resolve[@]}" "$arm" --all-extras setup.py --constraints "$path" >/dev/null
}

write_lock python3.14 3.14 "" requirements/ros-wheels.txt
write_lock python3.12 3.12 "" requirements/ros-wheels.txt
write_lock python3.12-numpy1 3.12 "numpy<2"
# setup.py's limits for JetPack 6 apply on x86-64 too, so that CI tests the versions that the board gets.
write_lock python3.10-numpy1 3.10 "numpy<2 onnxruntime<1.19 cuda-bindings<13"
