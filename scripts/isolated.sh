#!/usr/bin/env bash
# Run a command with only a loopback network and its own shared memory, so that test messages never reach a robot.
set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
export ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST
isolate=(unshare --net --mount --ipc)
[ "$(id -u)" = 0 ] || isolate+=(--map-root-user)
enable_loopback="ip link set lo up"
# GPU images often lack iproute2. 0x8914 is SIOCSIFFLAGS, and 1 is IFF_UP.
type ip >/dev/null 2>&1 || enable_loopback="python3 -c 'import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack(\"16sH22x\", b\"lo\", 1))'"
isolate+=(bash -c "$enable_loopback"' && mount -t tmpfs tmpfs /dev/shm && exec "$@"' --)

if "${isolate[@]}" true; then
    exec "${isolate[@]}" "$@"
elif [ "${UGVSEG_SHARE_NETWORK:-}" = 1 ]; then
    ROS_LOCALHOST_ONLY=1 exec "$@"
fi
cat >&2 <<'END'
The tests publish ROS 2 messages, so they run in a network namespace, and none could be created here.
It takes either root or unprivileged user namespaces: see docs/setup.md.
If no robot is on this machine or its network, set UGVSEG_SHARE_NETWORK=1 to run without the namespace.
END
exit 1
