"""Adds a stage and a setting to the run-time classes, and checks that curves still load and can be written.

Usage: extend_classes.py INPUT_CURVE OUTPUT_CURVE. It needs its own process, in which the scheduler is not yet imported.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import ldls_node.result
import ldls_node.settings
from ugvseg.bounded import define_field


@dataclass(frozen=True)
class ExtendedStageTimes(ldls_node.result.StageTimes):
    example_ms: float = 0.0


@dataclass(frozen=True)
class ExtendedSettings(ldls_node.settings.Settings):
    example_count: int = define_field(7, 1, 7, "A new setting")


def main(input_path, output_path):
    ldls_node.result.StageTimes = ExtendedStageTimes
    ldls_node.settings.Settings = ExtendedSettings

    from scheduler_node.control.controller import Controller
    from scheduler_node.control.objective import Objective
    from scheduler_node.control.simulation import Load, simulate_frames
    from scheduler_node.curve import STAGES, read_curve, read_curves, write_curve

    assert "example" in STAGES
    input_curve = read_curve(input_path)
    for curve in [*read_curves(), input_curve]:
        assert "example" not in curve.stages
        assert {point.settings.example_count for point in curve.all_points} == {7}
        frames = simulate_frames(Controller([curve], Objective(5000)), [Load()] * 30, period_ms=5000)
        assert frames[-1].point == curve.points[-1]

    settings = ExtendedSettings(example_count=3)
    point = replace(input_curve.points[0], settings=settings, stage_fractions=dict.fromkeys(STAGES, 1.0))
    extended_curve = replace(input_curve, stages=STAGES, points=(point,))
    write_curve(extended_curve, output_path)
    assert read_curve(output_path) == extended_curve


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
