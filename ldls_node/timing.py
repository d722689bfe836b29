"""The per-frame timing that `ldls_node` publishes on `~/timing`, as the key-value pairs of a diagnostic status."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields

from ldls_node.result import StageTimes
from ldls_node.settings import SCHEDULED_SETTING_NAMES, Settings
from ugvseg.errors import UgvsegError

OPTIONAL_VALUES = {"surround": str(False), "surround_ms": "0", "terrain_ms": "0"}
"""The defaults of the keys that older nodes and bags lack."""


@dataclass(frozen=True)
class FrameTiming:
    settings: Settings
    stages: StageTimes
    latency_ms: float
    """From receiving the last of the frame's inputs to having published its result."""
    queue_ms: float
    """The part of the latency spent waiting for an earlier frame to finish."""
    age_ms: float
    """The scan's age, by its stamp, when the result was published."""
    points_in_view: int
    """The number of labelled points: with surround, all returns. If it is 0, the frame does not measure the load."""
    dropped: int
    """The number of scans dropped since the node started."""
    surround: bool = False
    """Whether the frame used surround, which increases the latency at every setting."""

    def to_values(self) -> dict[str, str]:
        values = asdict(self)
        settings = values.pop("settings")
        stages = values.pop("stages")
        return {key: str(value) for key, value in (settings | stages | values).items()}

    @classmethod
    def from_values(cls, values: Mapping[str, str]) -> "FrameTiming":
        values = {**OPTIONAL_VALUES, **values}
        setting_names = [field.name for field in fields(Settings) if field.name in values]
        try:
            return cls(
                Settings().replace_values({name: values[name] for name in (*SCHEDULED_SETTING_NAMES, *setting_names)}),
                StageTimes(*(float(values[field.name]) for field in fields(StageTimes))),
                latency_ms=float(values["latency_ms"]),
                queue_ms=float(values["queue_ms"]),
                age_ms=float(values["age_ms"]),
                points_in_view=int(values["points_in_view"]),
                dropped=int(values["dropped"]),
                surround=values["surround"] == str(True),
            )
        except (KeyError, ValueError) as error:
            raise UgvsegError(f"not a frame timing of ldls_node: {error!r}") from error
