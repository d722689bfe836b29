#!/usr/bin/env bash
# Print the path of a Python interpreter, or one line of installation instructions.
#   scripts/find_python.sh [VERSION]   that version, by default the one in .python-version
#   scripts/find_python.sh system      the one that the machine's ROS 2 and TensorRT are built for
set -uo pipefail

version=${1:-$(<"$(dirname "$0")/../.python-version")}

# Exits with the path of the first interpreter on which the statement $1 succeeds.
print_first_match() {
    local statement=$1 candidate
    shift
    for candidate in "$@"; do
        "$candidate" -c "import sys; $statement; print(sys.executable)" 2>/dev/null && exit 0
    done
}

if [ "$version" = system ]; then
    # In this directory pyenv's python3 follows .python-version, so it may not be the system's.
    print_first_match "import rclpy.node" python3 /usr/bin/python3
    print_first_match pass /usr/bin/python3 python3
    echo "There is no python3: install it with \`sudo apt install python3-dev python3-venv\`." >&2
    exit 1
fi

is_version="assert sys.version.startswith('$version.')"
print_first_match "$is_version" "python$version" python3 "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python3
print_first_match "$is_version" "$(uv python find --system "$version" 2>/dev/null)"
echo "Python $version was not found: install it with \`uv python install $version\` (pipx install uv)," \
    "or name any Python from 3.10 to 3.14, as in PYTHON=python3.12." >&2
exit 1
