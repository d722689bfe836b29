"""The `selftest` command."""

from dataclasses import astuple, fields
from typing import TYPE_CHECKING, Annotated

import typer

from ugvseg.errors import UgvsegError
from ugvseg_cli.console import print_json, print_table, stdout_console
from ugvseg_cli.options import JsonOption, ModelOption

if TYPE_CHECKING:
    from ldls_node.selftest import SelfTestResult

app = typer.Typer()

SENSOR_SIZES = {"beams": 64, "columns": 1800, "width": 1242, "height": 375}
"""KITTI's sensor sizes, so that the timings are comparable with published ones."""
REPEAT_COUNT = 5


@app.command("selftest")
def check_gpu(
    model: ModelOption = None,
    frames: Annotated[int, typer.Option(min=1, max=100, help="Simulated frames to check and time.")] = 3,
    as_json: JsonOption = False,
) -> None:
    """Check the GPU's kernels and engines against the CPU on a simulated drive, and time both.

    The first run builds three TensorRT engines, which takes minutes on a Jetson. It exits with 1 if a check fails.

    Example: ugvseg selftest
    """
    from ldls_node.selftest import run_self_test
    from ugvseg.networks.model import load_model
    from ugvseg.sim import Drive

    drive = Drive(frames, speed_m_s=100, beam_elevations_deg=None, **SENSOR_SIZES)
    result = run_self_test(load_model(model), drive, REPEAT_COUNT)
    if as_json:
        print_json(result.to_json())
    else:
        _print_result(result)
    if not result.passed:
        raise UgvsegError("the GPU's results differ from the CPU's; use --device cpu, and report this output")


def _print_result(result: "SelfTestResult") -> None:
    stdout_console.print("\n".join(result.device_descriptions), end="\n\n")
    check_rows = [
        ("pass" if check.passed else "FAIL", check.name, f"{check.agreement:.2%}", f"{check.min_agreement:.1%}")
        for check in result.checks
    ]
    print_table(("", "check", "agreement", "minimum"), check_rows, left_aligned_columns=2)
    stdout_console.print("\nThe median frame, in ms:")
    stage_names = [field.name.removesuffix("_ms") for field in fields(result.timings[0].stage_times)]
    timing_rows = []
    for timing in result.timings:
        times_ms = timing.stage_times.total_ms, *astuple(timing.stage_times)
        timing_rows.append((timing.device, timing.settings_name, *(f"{time_ms:.2f}" for time_ms in times_ms)))
    print_table(("device", "setting", "total", *stage_names), timing_rows, left_aligned_columns=2)
