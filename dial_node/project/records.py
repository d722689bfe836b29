"""The run-time description of a round: sufficient to locate every point of every disc in its log."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from dial_node.options import HOURS_PER_DISC, HOURS_PER_SCAN, Strategy, compute_relative_gap
from dial_node.project.schemas import RequestV1
from ugvseg.files import Record
from ugvseg.logs import LogOptions


class LogRecord(Record):
    """A log and the options with which a round read it. `Project` provides the name, stamp and pose of each scan."""

    id: str
    """A hash of the log's content, so that a log keeps its discs when its path changes."""
    recording_id: str
    """A hash of the part of the content that does not depend on the poses."""
    path: Path
    options: LogOptions
    scan_count: int
    """The number of scans."""
    map: str
    """Logs with the same map name have a common origin."""
    map_frame: str
    """The coordinate frame of the poses."""


class ScanRange(Record):
    """The scans of one log with indices in [`start`, `stop`)."""

    log_id: str
    start: int
    stop: int


class Disc(Record):
    """A region of a map that is labelled as one task."""

    name: str
    """Also the name of the disc's export directory."""
    shape: Literal["disc", "square", "scan"]
    """`scan_index` is the single-frame baseline: all points of exactly one scan."""
    map: str
    centre: tuple[float, float, float]
    radius_m: float
    log_id: str
    """The id of the log that contains the centre scan."""
    scan_index: int
    """The index of the centre scan in that log."""
    scan_name: str
    """The name of the centre scan."""
    information: float
    """The information that the disc adds to the preceding discs, in nats."""
    scan_ranges: tuple[ScanRange, ...]
    """Every scan whose maximum range reaches the disc."""


class Veto(Record):
    """A circular region that no later disc may intersect."""

    log_id: str
    """The id of any log in the region's map."""
    centre: tuple[float, float]
    radius_m: float
    withdrawn_disc_name: str | None = None
    """The name of an earlier disc at this position that is no longer to be labelled."""


class Round(Record):
    """The result of one `dial propose`."""

    number: int
    created: datetime
    request: RequestV1
    model_fingerprint: str | None = None
    value: float
    """The information that the round's discs add to those of earlier rounds."""
    bound: float
    """An upper bound on `value` over all selections with the same number of discs."""
    logs: tuple[LogRecord, ...]
    vetoes: tuple[Veto, ...] = ()
    discs: tuple[Disc, ...]

    @property
    def gap(self) -> float:
        """The optimality gap, as a fraction of `bound`."""
        return compute_relative_gap(self.value, self.bound)

    @property
    def hours(self) -> float:
        """The estimated labelling time."""
        default_hours = HOURS_PER_SCAN if self.request.pool == Strategy.frames.value else HOURS_PER_DISC
        return len(self.discs) * (self.request.hours_per_disc or default_hours)
