"""The latency-accuracy curve at run time, and its conversion from and to the stored format of `curve_schema`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Literal

from ldls_node.result import StageTimes
from ldls_node.settings import Settings
from scheduler_node import curve_schema as schema
from scheduler_node.fingerprints import RecordedFingerprints
from scheduler_node.hardware import Hardware
from ugvseg.errors import UgvsegError
from ugvseg.files import read_yaml, write_yaml

DEFAULT_CURVE = Path(__file__).with_name("default_curve.yaml")
DEFAULT_SURROUND_CURVE = DEFAULT_CURVE.with_stem("default_surround_curve")
SETTING_NAMES = tuple(entry.name for entry in fields(Settings))
STAGES = tuple(entry.name.removesuffix("_ms") for entry in fields(StageTimes))

AccuracyMeasure = Literal["miou", "agreement"]
MEASURE_NAMES: dict[AccuracyMeasure, str] = {"miou": "mIoU", "agreement": "agreement with the maximum settings"}


@dataclass(frozen=True, kw_only=True)
class Point:
    """The measurements of one combination of settings, on whole frames."""

    latency_ms: float
    """The median."""
    latency_p95_ms: float | None = None
    accuracy: float
    settings: Settings
    stage_fractions: Mapping[str, float] = field(default_factory=dict)
    """Empty, or a weight for each of `Curve.stages`. They are relative, so that a user can edit `latency_ms` alone."""
    class_accuracy: Mapping[str, float] = field(default_factory=dict)

    def compute_stage_times_ms(self) -> dict[str, float]:
        """Divide `latency_ms` among the stages. The result is empty if `stage_fractions` is."""
        total = sum(self.stage_fractions.values())
        return {stage: self.latency_ms * fraction / total for stage, fraction in self.stage_fractions.items()}


@dataclass(frozen=True)
class InputSizes:
    """The sizes of the profiled frames. The point counts are medians."""

    frame_count: int
    point_count: int
    points_in_view: int
    """With surround, every return."""
    image_sizes: tuple[tuple[int, int], ...]
    """(width, height) for each camera, after scaling to the model's focal length."""


@dataclass(frozen=True)
class ProfiledModel:
    name: str
    fingerprints: RecordedFingerprints
    classes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Curve:
    """The points, in any order, and the conditions under which they were measured."""

    points: tuple[Point, ...]
    class_points: tuple[Point, ...] = ()
    """Points that are dominated in overall accuracy but Pareto-optimal for some class. Only tasks use them."""
    stages: tuple[str, ...] = STAGES
    """The stages that the points' latencies include. The controller counts any other stage as overhead."""
    surround: bool = False
    accuracy_measure: AccuracyMeasure = "agreement"
    hardware: Hardware | None = None
    device: str | None = None
    """`Segmenter.description`: the device and its runtime."""
    model: ProfiledModel | None = None
    input_sizes: InputSizes | None = None

    @property
    def all_points(self) -> tuple[Point, ...]:
        return (*self.points, *self.class_points)


def select_curve(surround: bool, curves: Sequence[Curve]) -> Curve:
    """Return the curve that was profiled with this value of `surround`, or else the first curve."""
    return next((curve for curve in curves if curve.surround == surround), curves[0])


def format_settings(settings: Settings) -> str:
    """Format `settings` in the syntax of the `pin` parameter."""
    return " ".join(f"{name}={value}" for name, value in asdict(settings).items())


def sum_stage_times_ms(times: StageTimes, stages: Iterable[str]) -> float:
    return float(sum(getattr(times, f"{stage}_ms") for stage in stages))


def read_curve(path: Path = DEFAULT_CURVE) -> Curve:
    stored = read_yaml(schema.StoredCurve, path)
    try:
        return decode_curve(stored)
    except UgvsegError as error:
        raise UgvsegError(f"{path}: {error}") from error


def read_curves(path: Path | None = None, surround_path: Path | None = None) -> list[Curve]:
    """Read the user's curves, or the default curves if both paths are None.

    A user's curve is never combined with a default one, because their accuracy measures may differ.
    """
    user_paths = [candidate for candidate in (path, surround_path) if candidate]
    curves = [read_curve(curve_path) for curve_path in user_paths or (DEFAULT_CURVE, DEFAULT_SURROUND_CURVE)]
    if surround_path and not curves[-1].surround:
        raise UgvsegError(f"{surround_path} is not a surround curve; create one with `ugvseg profile --surround`")
    if path and surround_path and curves[0].surround:
        raise UgvsegError(f"{path} and {surround_path} are both surround curves; specify at most one for each mode")
    return curves


def write_curve(curve: Curve, path: Path) -> None:
    write_yaml(encode_curve(curve), path)


def decode_curve(stored: schema.StoredCurve) -> Curve:
    """Convert a stored curve of any supported version. A setting that it omits takes the default of `Settings`."""
    for stage in stored.stages:
        if stage not in STAGES:
            raise UgvsegError(
                f"stages: there is no stage {stage!r}, only {', '.join(STAGES)}; "
                "if a newer ugvseg wrote this curve, upgrade or run `ugvseg profile` again"
            )
    stages = tuple(stage for stage in STAGES if stage in stored.stages)
    curve = Curve(
        points=_decode_points(stored.points, stages, "points"),
        class_points=_decode_points(stored.class_points, stages, "class_points"),
        stages=stages,
        surround=stored.surround,
        accuracy_measure=stored.accuracy_measure,
        hardware=_decode_hardware(stored.hardware) if stored.hardware else None,
        device=stored.device,
        model=_decode_model(stored.model) if stored.model else None,
        input_sizes=_decode_input_sizes(stored.sensors) if stored.sensors else None,
    )
    _check_unique_settings(curve.all_points)
    return curve


def encode_curve(curve: Curve) -> schema.StoredCurve:
    """Convert `curve` to the current version of the stored format."""
    return schema.StoredCurve(
        version=schema.CURRENT_VERSION,
        surround=curve.surround,
        accuracy_measure=curve.accuracy_measure,
        hardware=_encode_hardware(curve.hardware) if curve.hardware else None,
        device=curve.device,
        model=_encode_model(curve.model) if curve.model else None,
        sensors=_encode_input_sizes(curve.input_sizes) if curve.input_sizes else None,
        stages=curve.stages,
        points=tuple(map(_encode_point, curve.points)),
        class_points=tuple(map(_encode_point, curve.class_points)),
    )


def _decode_points(stored_points: Sequence[schema.StoredPoint], stages: Sequence[str], key: str) -> tuple[Point, ...]:
    return tuple(
        Point(
            latency_ms=stored.latency_ms,
            latency_p95_ms=stored.latency_p95_ms,
            accuracy=stored.accuracy,
            settings=_decode_settings(stored.settings, f"{key}.{index}.settings"),
            stage_fractions=_decode_stage_fractions(stored.stage_shares, stages, f"{key}.{index}.stage_shares"),
            class_accuracy=stored.class_accuracy,
        )
        for index, stored in enumerate(stored_points)
    )


def _decode_settings(values: Mapping[str, object], key: str) -> Settings:
    try:
        settings = Settings().replace_values(values)
    except UgvsegError as error:
        raise UgvsegError(f"{key}: {error}") from error
    missing_names = [name for name in schema.REQUIRED_SETTINGS if name not in values]
    if missing_names:
        raise UgvsegError(f"{key}: {', '.join(missing_names)} is missing")
    return settings


def _decode_stage_fractions(stored: Mapping[str, float], stages: Sequence[str], key: str) -> dict[str, float]:
    if not stored:
        return {}
    defaults = {stage: fraction for stage, fraction in schema.OPTIONAL_FRACTIONS.items() if stage in stages}
    fractions = {**defaults, **stored}
    if set(fractions) != set(stages) or not any(fractions.values()):
        raise UgvsegError(f"{key}: must have the keys {', '.join(stages)} and a positive sum, or be omitted")
    return {stage: fractions[stage] for stage in stages}


def _check_unique_settings(points: Iterable[Point]) -> None:
    previous_settings = set()
    for point in points:
        if point.settings in previous_settings:
            raise UgvsegError(f"two points have {format_settings(point.settings)}; delete one of them")
        previous_settings.add(point.settings)


def _encode_point(point: Point) -> schema.StoredPoint:
    return schema.StoredPoint(
        latency_ms=point.latency_ms,
        latency_p95_ms=point.latency_p95_ms,
        accuracy=point.accuracy,
        settings=asdict(point.settings),
        stage_shares=dict(point.stage_fractions),
        class_accuracy=dict(point.class_accuracy),
    )


def _decode_hardware(stored: schema.StoredHardware) -> Hardware:
    return Hardware(stored.processor, stored.cores, stored.power_mode)


def _encode_hardware(hardware: Hardware) -> schema.StoredHardware:
    return schema.StoredHardware(
        processor=hardware.processor, cores=hardware.core_count, power_mode=hardware.power_mode
    )


def _decode_model(stored: schema.StoredModel) -> ProfiledModel:
    fingerprints = RecordedFingerprints(
        model=stored.fingerprint,
        lidar=stored.lidar_fingerprint,
        calibration=stored.calibration_fingerprint,
        constants=stored.constants_fingerprint,
    )
    return ProfiledModel(stored.name, fingerprints, stored.classes)


def _encode_model(model: ProfiledModel) -> schema.StoredModel:
    return schema.StoredModel(
        name=model.name,
        fingerprint=model.fingerprints.model or "",
        lidar_fingerprint=model.fingerprints.lidar,
        calibration_fingerprint=model.fingerprints.calibration,
        constants_fingerprint=model.fingerprints.constants,
        classes=model.classes,
    )


def _decode_input_sizes(stored: schema.StoredSensors) -> InputSizes:
    return InputSizes(stored.frames, stored.points, stored.points_in_view, stored.images)


def _encode_input_sizes(sizes: InputSizes) -> schema.StoredSensors:
    return schema.StoredSensors(
        frames=sizes.frame_count,
        points=sizes.point_count,
        points_in_view=sizes.points_in_view,
        images=sizes.image_sizes,
    )
