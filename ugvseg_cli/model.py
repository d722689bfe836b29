"""`ugvseg model export` and `ugvseg model build`."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions
from ugvseg_cli.console import print_json, stderr_console, stdout_console, track_progress
from ugvseg_cli.options import JsonOption, LogArgument, ModelOption, add_log_options

if TYPE_CHECKING:
    from ugvseg.networks.camera.quantization import QuantizationResult
    from ugvseg.networks.camera.runtimes.engines import EngineCheck

CAMERA_SEARCH_FRAME_COUNT = 10
"""`build` takes its images from the frame with the most cameras among this many initial frames."""

app = typer.Typer(help="Train a model, quantize it and build its TensorRT engines.", no_args_is_help=True)


@app.command("export")
@add_log_options
def export_quantized_model(
    options: LogOptions,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="A new directory for the exported model.")
    ],
    log_paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="LOG", help="The logs to calibrate on. Default: reuse the model's INT8 calibration."),
    ] = None,
    model: ModelOption = None,
    budget_percent: Annotated[
        float, typer.Option("--budget", min=0, max=100, help="The maximum percentage of labels that INT8 may change.")
    ] = 3.0,
    image_count: Annotated[
        int, typer.Option("--images", min=2, max=200, help="The number of images to sample from the logs.")
    ] = 32,
    as_json: JsonOption = False,
) -> None:
    """Quantize a model to INT8 on your own logs, and write ONNX with Q/DQ nodes for TensorRT.

    The layers with the largest quantization error stay in FP16, as many as the budget requires. Needs no GPU.

    Example: ugvseg model export my_drive/ --out my_model
    """
    from ugvseg.files import require_unused_path
    from ugvseg.logs import open_log
    from ugvseg.networks.camera.int8_calibration import sample_images
    from ugvseg.networks.camera.quantization import export_model, quantize_model
    from ugvseg.networks.model import load_model

    source_model = load_model(model)
    require_unused_path(output_directory)
    report: dict[str, object] = {}
    if log_paths:
        with ExitStack() as stack:
            logs = [stack.enter_context(open_log(path, options)) for path in log_paths]
            images = sample_images(logs, image_count, source_model.card)
        stderr_console.print(f"Quantizing {source_model.card.name} on {len(images)} images")
        result = quantize_model(source_model, images, budget_percent, track_progress)
        calibration = result.calibration
        changes = result.label_changes
        report = {
            "images": len(images),
            "budget_percent": budget_percent,
            "changed": {"tensorrt_percent": changes.tensorrt_percent, "cpu_percent": changes.cpu_percent},
            "harm": result.layer_errors_percent,
        }
        summary = _format_quantization(result, budget_percent)
    elif source_model.calibration:
        calibration = source_model.calibration
        summary = "Reused the model's INT8 calibration; specify a LOG to calibrate on your camera's images."
    else:
        raise UgvsegError(f"{source_model.directory} has no INT8 calibration; specify a LOG to calibrate on")
    onnx_path = export_model(source_model, calibration, output_directory)
    if as_json:
        paths = {"model": str(output_directory), "onnx": str(onnx_path)}
        print_json({**paths, "float_layers": calibration.float_layers, **report})
    else:
        stdout_console.print(f"{summary}\nWrote {onnx_path}. Use the model with --model {output_directory}")


@app.command("build")
@add_log_options
def build_engines(
    options: LogOptions, log: LogArgument, model: ModelOption = None, as_json: JsonOption = False
) -> None:
    """Build and validate a TensorRT engine for every input size of a log's cameras.

    Run it on the robot; otherwise the node builds the engines at its first start. Cached engines are reused.

    Example: ugvseg model build my_drive/ --model my_model
    """
    from ldls_node.backends.cuda.device import open_device
    from ugvseg.logs import open_log
    from ugvseg.networks.camera.runtimes.gpu import import_tensorrt
    from ugvseg.networks.model import load_model

    source_model = load_model(model)
    with open_log(log, options) as reader:
        views = max((frame.views for frame in reader.frames(0, CAMERA_SEARCH_FRAME_COUNT)), key=len, default=())
    if not views:
        raise UgvsegError(
            f"the first {CAMERA_SEARCH_FRAME_COUNT} scans of {log} have no images; run `ugvseg check` for the cause"
        )
    images = [view.rgb for view in views]
    trt = import_tensorrt()
    with closing(open_device()) as device, device.activate_context():
        from ugvseg.networks.camera.runtimes.tensorrt_network import TensorRtNetwork

        with closing(TensorRtNetwork(source_model, trt)) as network:
            for height, width in track_progress(network.list_input_sizes(views), "Building engines"):
                network.prepare_binding(1, height, width, images)
                network.close()  # Limits GPU memory use to one engine.
    if as_json:
        engines = [_encode_engine_check(size, check) for size, check in network.checks.items()]
        print_json({"runtime": network.description, "engines": engines})
        return
    stdout_console.print(network.description)
    for (height, width), check in network.checks.items():
        stdout_console.print(f"{width}x{height}: {check.precision}, {check.changed_percent:.1f}% of labels changed")


def _format_quantization(result: "QuantizationResult", budget_percent: float) -> str:
    float_layers = result.calibration.float_layers
    changes = result.label_changes
    lines = [f"{result.layer_count - len(float_layers)} of {result.layer_count} layers are in INT8."]
    for name in float_layers:
        lines.append(f"  in FP16: {name} (quantization error {result.layer_errors_percent[name]:.2f}%)")
    lines.append(
        f"Labels changed on held-out images: {changes.tensorrt_percent:.2f}% for TensorRT (simulated), "
        f"{changes.cpu_percent:.2f}% on the CPU; the budget is {budget_percent:g}%."
    )
    return "\n".join(lines)


def _encode_engine_check(size: tuple[int, int], check: "EngineCheck") -> dict[str, object]:
    height, width = size
    return {
        "height": height,
        "width": width,
        "precision": check.precision,
        "changed_percent": check.changed_percent,
        "clear_changed_percent": check.high_margin_changed_percent,
    }
