#!/usr/bin/env bash
# Run scripts/check_robot_install.sh on an emulated aarch64 board with four of its twelve cores switched off, as in an
# AGX Orin's default power mode. There is no GPU and no ROS 2. It changes nothing outside its own namespaces.
#   scripts/emulate_jetson.sh [3.10|3.12] [setup|demo]
# It needs Linux 6.7, micromamba, and `apt install qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross`.
set -euo pipefail

ONLINE_CORE_COUNT=8
CORE_COUNT=12
ARM_LIBRARIES=/usr/aarch64-linux-gnu

register_qemu() {
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
}

# qemu resolves each absolute path under QEMU_LD_PREFIX first, so only emulated programs read these files.
write_board_files() {
    local root=$1 cpu=$1/sys/devices/system/cpu core
    mkdir -p "$cpu" "$root/proc"
    echo "0-$((CORE_COUNT - 1))" | tee "$cpu/possible" >"$cpu/present"
    echo "0-$((ONLINE_CORE_COUNT - 1))" >"$cpu/online"
    echo 255 >"$cpu/kernel_max"
    for ((core = 0; core < ONLINE_CORE_COUNT; core++)); do
        printf '%s\t: %s\n' processor "$core" Features "fp asimd atomics fphp asimdhp asimdrdm asimddp" \
            "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x0 "CPU part" 0xd42 "CPU revision" 1
        echo
    done >"$root/proc/cpuinfo"
}

if [ "${1:-}" = --in-namespace ]; then
    register_qemu
    shift
    exec "$@"
fi

micromamba=$(command -v micromamba || echo micromamba)
for file in "$ARM_LIBRARIES/lib/libstdc++.so.6" /usr/lib/binfmt.d/qemu-aarch64.conf "$micromamba"; do
    [ -e "$file" ] || { echo "$file is missing: the header of $0 lists the required packages." >&2 && exit 2; }
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
micromamba create --quiet --yes --prefix "$work/python" --platform linux-aarch64 --channel conda-forge \
    "python=${1:-3.10}" pip
cp -a "$ARM_LIBRARIES" "$work/root"
write_board_files "$work/root"
export QEMU_LD_PREFIX=$work/root QEMU_CPU=cortex-a76
emulate=(unshare --user --map-root-user --mount "$0" --in-namespace)
"${emulate[@]}" "$work/python/bin/python" -c '
for name in ("online", "present"):
    print(f"== Cores {name}:", open(f"/sys/devices/system/cpu/{name}").read(), end="")
assert "0xd42" in open("/proc/cpuinfo").read(), "the emulated Python does not see the files of the board"'
"${emulate[@]}" "$(dirname "$0")/check_robot_install.sh" "$work/python/bin/python" "${2:-setup}"
