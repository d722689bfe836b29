#!/usr/bin/env bash
# Create the venv of `make`, and mark it with where its ROS 2 comes from.
#   scripts/create_venv.sh DIRECTORY kilted|system [PYTHON]
set -euo pipefail

venv=$1 ros=$2 python=${3:-}
find_python=$(dirname "$0")/find_python.sh
options=()
[ "$ros" != system ] || options+=(--system-site-packages)

print_version() {
    "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])'
}

# Whether anything is installed besides what every new venv has.
has_packages() {
    compgen -G "$venv/lib/*/site-packages/*.dist-info" | grep -vE '/(pip|setuptools)-[^/]*$' >/dev/null
}

if [[ $python =~ ^python(3\.[0-9]+)$ ]]; then
    python=$("$find_python" "${BASH_REMATCH[1]}") # Here .python-version hides pyenv's other versions from the PATH.
elif [ -z "$python" ] && [ "$ros" = system ]; then
    python=$("$find_python" system)
elif [ -z "$python" ]; then
    python=$("$find_python")
fi

if ! has_packages; then
    # A failed install may have left another interpreter, which `venv` would not replace.
    [ ! -f "$venv/pyvenv.cfg" ] || rm -f "$venv"/bin/python* "$venv"/.for-*
elif compgen -G "$venv/.for-*" >/dev/null && [ ! -e "$venv/.for-$ros" ]; then
    echo "$venv was created for a different ROS 2 installation than the current one ($ros). Run 'make clean' first." >&2
    exit 1
elif [ "$(print_version "$venv/bin/python")" != "$(print_version "$python")" ]; then
    echo "$venv has another Python than $python. Run 'make clean' first, or pass that Python as PYTHON." >&2
    exit 1
fi

echo "Creating $venv with $python"
"$python" -m venv "${options[@]}" "$venv"
touch "$venv/.for-$ros"
