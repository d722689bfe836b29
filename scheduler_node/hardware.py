"""The properties of a machine that a curve's latencies depend on."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Hardware:
    processor: str
    core_count: int
    """The cores in the process's affinity mask."""
    power_mode: str
    """A Jetson's nvpmodel mode, or else the CPU's frequency governor."""

    def __str__(self) -> str:
        return f"{self.processor}, {self.core_count} cores, power mode {self.power_mode}"


def detect_hardware(root: Path = Path("/")) -> Hardware:
    """Describe the machine whose /proc, /sys and /var are under `root`."""
    board = _search_file(root / "proc/device-tree/model", r"([^\0]+)")
    cpu = _search_file(root / "proc/cpuinfo", r"model name\s*:(.+)")
    nvpmodel = _search_file(root / "var/lib/nvpmodel/status", r"pmode:0*(\d+)")
    governor = _search_file(root / "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", r"(.+)")
    return Hardware(
        processor=board or cpu or platform.machine(),
        core_count=len(os.sched_getaffinity(0)),
        power_mode=f"nvpmodel {nvpmodel}" if nvpmodel else governor or "unknown",
    )


def _search_file(path: Path, pattern: str) -> str:
    """Return the first group of the first match, or "" if the file is missing or has no match."""
    if not path.is_file():
        return ""
    match = re.search(pattern, path.read_text(errors="replace"))
    return match[1].strip() if match else ""
