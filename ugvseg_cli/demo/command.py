"""The command `demo`."""

from pathlib import Path
from typing import Annotated

import typer

from ugvseg_cli.console import print_table, stderr_console, stdout_console
from ugvseg_cli.options import Device, DeviceOption

app = typer.Typer()
OutputOption = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="The output directory for the report and the drive.")
]


@app.command()
def demo(output_directory: OutputOption = Path("ugvseg-demo"), device: DeviceOption = Device.auto) -> None:
    """Run every component on a simulated drive, and write an HTML report.

    It needs no data, ROS, GPU or network. The drive is saved as a LOG that the other commands accept.

    Example: ugvseg demo --out ugvseg-demo
    """
    stderr_console.print("This demo's data is simulated.")
    from ugvseg_cli.demo.runner import run_demo
    from ugvseg_cli.jit_notice import register_compilation_notice

    register_compilation_notice()
    result = run_demo(output_directory, device.value)
    rows = [
        (method.name, f"{method.evaluation.miou:.1f}", f"{method.latency.latency_ms.p50:.1f}")
        for method in result.comparison.methods
    ]
    stdout_console.print(f"On {result.device_description}:")
    print_table(("", "mIoU in view", "ms per frame"), rows, left_aligned_columns=1)
    stdout_console.print(f"\nOpen {result.report_path.resolve().as_uri()}\n\nThen try:")
    for command in result.suggested_commands:
        stdout_console.print(f"  {command}")
