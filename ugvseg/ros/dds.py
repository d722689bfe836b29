"""Fast DDS configuration for the reliable receipt of large clouds, even from a driver with the default profile.

The sender owns a shared-memory segment, and one cloud overflows its default size of 512 kB. This process therefore
sends through a large segment, and receives over UDP, where the receiver sets the buffer size.
"""

import logging
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProfileNames:
    """The locations of the XML profile of one major version of Fast DDS, which ignores those of the other."""

    library: str
    variable: str
    default_file: str
    """Relative to the working directory. It is loaded in addition to the file that `variable` names."""


FAST_DDS_2 = ProfileNames("libfastrtps", "FASTRTPS_DEFAULT_PROFILES_FILE", "DEFAULT_FASTRTPS_PROFILES.xml")
FAST_DDS_3 = ProfileNames("libfastdds", "FASTDDS_DEFAULT_PROFILES_FILE", "DEFAULT_FASTDDS_PROFILES.xml")
TRANSPORT_VARIABLES = ("FASTDDS_BUILTIN_TRANSPORTS", "ROS2_EASY_MODE")
"""Each of these variables selects transports without a profile."""
CONFIGURATION_VARIABLES = (FAST_DDS_2.variable, FAST_DDS_3.variable, *TRANSPORT_VARIABLES)
SKIP_DEFAULT_FILE_VARIABLE = "SKIP_DEFAULT_XML_FILE"
BUFFER_BYTES = 32 << 20
MIN_UDP_BYTES = 2 << 20
MESSAGE_LOSS_HINT = (
    f"run `sudo sysctl -w net.core.rmem_max={BUFFER_BYTES}` and restart this node, "
    f"or start the driver with {FAST_DDS_3.variable} ({FAST_DDS_2.variable} on Humble and Jazzy) "
    "set to ugvseg's config/fastdds.xml"
)

_PROFILE_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>shm</transport_id>
      <type>SHM</type>
      <segment_size>{segment_bytes}</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>{udp_bytes}</receiveBufferSize>
      <maxInitialPeersRange>32</maxInitialPeersRange>{interfaces}
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="ugvseg" is_default_profile="true">
    <rtps>{locators}
      <!-- If the default five announcements are lost, the next is sent 3 s later. -->
      <builtin><discovery_config><initialAnnouncements>
        <count>30</count><period><sec>0</sec><nanosec>100000000</nanosec></period>
      </initialAnnouncements></discovery_config></builtin>
      <userTransports><transport_id>shm</transport_id><transport_id>udp</transport_id></userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
"""
_RECEIVE_BY_UDP = "<defaultUnicastLocatorList><locator><udpv4/></locator></defaultUnicastLocatorList>"
_LOOPBACK_ONLY = "<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>"


def build_profile_xml(udp_limit_bytes: int, free_shm_bytes: int, localhost_only: bool) -> str:
    """Build this machine's profile. If `udp_limit_bytes` is below `MIN_UDP_BYTES`, it receives by shared memory."""
    return _PROFILE_TEMPLATE.format(
        # A container has 64 MB of shared memory for all its nodes.
        segment_bytes=max(1 << 19, min(BUFFER_BYTES, free_shm_bytes // 4)),
        udp_bytes=min(BUFFER_BYTES, udp_limit_bytes),
        locators=_RECEIVE_BY_UDP if udp_limit_bytes >= MIN_UDP_BYTES else "",
        # On Humble, ROS_LOCALHOST_ONLY adds a loopback transport but does not restrict the UDP transport of a profile.
        interfaces=_LOOPBACK_ONLY if localhost_only else "",
    )


def detect_fast_dds() -> ProfileNames | None:
    """Return the names of the loaded Fast DDS version, or None for another middleware. Load the RMW library first.

    ROS_DISTRO is not sufficient: the ROS wheels leave it unset, and a workspace can overlay another Fast DDS.
    """
    memory_map = Path("/proc/self/maps").read_text(errors="replace")
    for names in (FAST_DDS_3, FAST_DDS_2):
        if f"/{names.library}.so" in memory_map:
            return names
    return None


@contextmanager
def configure_fast_dds(names: ProfileNames | None) -> Iterator[None]:
    """Make the Fast DDS version `names` load the user's profile or, if there is none, one for large messages."""
    if names is None:
        yield
        return
    other_names = FAST_DDS_2 if names == FAST_DDS_3 else FAST_DDS_3
    user_profile = _select_user_profile(names, other_names)
    selects_transports = any(os.environ.get(variable) for variable in TRANSPORT_VARIABLES)
    if user_profile or selects_transports or _find_default_file(names):
        with _override_environment(_assign_variables(user_profile, names, other_names)):
            yield
        return
    localhost_only = os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    with tempfile.NamedTemporaryFile("w", prefix="ugvseg-dds-", suffix=".xml") as profile:
        profile.write(build_profile_xml(_query_udp_limit_bytes(), shutil.disk_usage("/dev/shm").free, localhost_only))
        profile.flush()
        with _override_environment({names.variable: profile.name}):
            yield


def _select_user_profile(names: ProfileNames, other_names: ProfileNames) -> str | None:
    """Return the user's file for `names.variable`. If each version has a file, select that of `names`."""
    from_variable = os.environ.get(names.variable) or os.environ.get(other_names.variable) or None
    other_default_file = _find_default_file(other_names)
    if other_default_file is None or _find_default_file(names):
        return from_variable
    if from_variable is None:
        return str(other_default_file)
    if Path(from_variable).resolve() != other_default_file:
        logger.warning(
            "%s is not loaded, because the environment selects the profile %s; rename it to %s to load both",
            other_default_file,
            from_variable,
            names.default_file,
        )
    return from_variable


def _find_default_file(names: ProfileNames) -> Path | None:
    path = Path(names.default_file)
    is_skipped = os.environ.get(SKIP_DEFAULT_FILE_VARIABLE, "").startswith("1")
    return path.resolve() if path.is_file() and not is_skipped else None


def _assign_variables(profile: str | None, names: ProfileNames, other_names: ProfileNames) -> dict[str, str | None]:
    variables = {names.variable: profile}
    # Kilted's and Lyrical's rmw_fastrtps load FASTRTPS_DEFAULT_PROFILES_FILE too, with a deprecation warning.
    if os.environ.get(other_names.variable) == profile:
        variables[other_names.variable] = None
    return variables


@contextmanager
def _override_environment(values: Mapping[str, str | None]) -> Iterator[None]:
    previous_values = {variable: os.environ.get(variable) for variable in values}
    _update_environment(values)
    try:
        yield
    finally:
        _update_environment(previous_values)


def _update_environment(values: Mapping[str, str | None]) -> None:
    """A value of None unsets the variable."""
    for variable, value in values.items():
        if value is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = value


def _query_udp_limit_bytes() -> int:
    # Querying a socket also works in containers, where /proc may hide net.core.rmem_max. Linux doubles the size.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        return udp_socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2
