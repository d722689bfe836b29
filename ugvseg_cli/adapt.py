"""`model adapt`."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions
from ugvseg_cli.console import print_json, stdout_console, track_progress
from ugvseg_cli.options import Device, JsonOption, LogsArgument, add_log_options
from ugvseg_cli.train import (
    BaseModelOption,
    OutputDirectoryOption,
    TeacherHeadOption,
    TeacherWeightsOption,
    require_torch,
)

if TYPE_CHECKING:
    from ldls_node.adaptation.agreement import Agreement, NetworkOutcome

app = typer.Typer()


@app.command()
@add_log_options
def adapt(
    logs: LogsArgument,
    output_directory: OutputDirectoryOption,
    model: BaseModelOption = None,
    images: Annotated[int, typer.Option(min=1, max=1000, help="The number of images to sample from the logs.")] = 48,
    steps: Annotated[
        int | None, typer.Option(min=1, help="ICNet's optimizer steps. Default: 200 plus 10 per image, up to 600.")
    ] = None,
    device: Annotated[
        Device, typer.Option(help="The device for the teacher and for training. auto selects cuda if torch sees a GPU.")
    ] = Device.auto,
    teacher_weights: TeacherWeightsOption = None,
    teacher_head: TeacherHeadOption = None,
    as_json: JsonOption = False,
    *,
    options: LogOptions,
) -> None:
    """Fine-tune a model for the logs' site, without labels. After an interruption, the same command resumes.

    A teacher network labels the images. It is facebook/dinov2-small (88 MB), which is downloaded if necessary.

    Example: ugvseg model adapt monday_bag tuesday_bag --out my_model
    """
    if options.cameras == ():
        raise UgvsegError("the teacher labels camera images, so `model adapt` cannot run with --camera none")
    if options.label_field or options.truth_field or options.label_names:
        raise UgvsegError("`model adapt` reads no labels; remove --label-field, --truth-field and --label-names")
    require_torch()
    from ldls_node.adaptation.site_frames import select_site_frames
    from ldls_node.adaptation.workspace import check_output_directory
    from ugvseg.logs import open_log
    from ugvseg.networks.model import load_model

    # Validate every input before the teacher is downloaded.
    check_output_directory(output_directory)
    initial_model = load_model(model)
    _select_torch_device(device)

    from ldls_node.adaptation.adapt import adapt_model, check_adaptable
    from ldls_node.adaptation.report import AGREEMENT_NOTICE, REPORT_FILE, TRAINING_FRAME_NOTICE
    from ldls_node.adaptation.teacher_labels import match_classes
    from ugvseg.networks.teacher.head import DEFAULT_HEAD_PATH, load_head
    from ugvseg.networks.teacher.teacher import load_teacher

    check_adaptable(initial_model)
    match_classes(initial_model.classes, load_head(teacher_head or DEFAULT_HEAD_PATH).classes)
    with ExitStack() as stack:
        open_logs = [stack.enter_context(open_log(path, replace(options, read_truth=False))) for path in logs]
        site = select_site_frames(open_logs, initial_model.card, images, track_progress)
    teacher = load_teacher(teacher_weights, teacher_head)
    result = adapt_model(site, initial_model, teacher, output_directory, steps, track_progress)

    report_path = output_directory / REPORT_FILE
    if as_json:
        print_json(
            {
                "model": str(output_directory),
                "report": str(report_path),
                "training_frames": len(site.training),
                "training_images": site.training_image_count,
                "held_out_frames": len(site.held_out),
                "steps": result.steps,
                "classes_unknown_to_teacher": result.unmatched_class_names,
                "camera": _encode_outcome(result.camera),
                "lidar": _encode_outcome(result.lidar),
            }
        )
        return
    stdout_console.print(f"Camera network: {result.camera.format_summary()}.")
    stdout_console.print(f"LiDAR network: {result.lidar.format_summary()}.")
    stdout_console.print(AGREEMENT_NOTICE if site.held_out else f"{AGREEMENT_NOTICE} {TRAINING_FRAME_NOTICE}")
    if result.unmatched_class_names:
        stdout_console.print(f"Not adapted, because the teacher lacks them: {', '.join(result.unmatched_class_names)}.")
    stdout_console.print(
        f"Wrote {output_directory} and {report_path}. Use the model with --model, or as ldls_node's `model` parameter."
    )


def _select_torch_device(device: Device) -> None:
    """The teacher and the training loop use a GPU whenever torch sees one."""
    if device is Device.cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif device is Device.cuda:
        import torch

        if not torch.cuda.is_available():
            raise UgvsegError(
                f"cannot use the device cuda: torch {torch.__version__} sees no GPU; install a CUDA build of torch, "
                "or pass --device cpu"
            )


def _encode_outcome(outcome: "NetworkOutcome") -> dict[str, object]:
    return {
        "adapted": outcome.unchanged_reason is None,
        "unchanged_reason": outcome.unchanged_reason,
        "teacher_agreement_before": _encode_agreement(outcome.before),
        "teacher_agreement_after": _encode_agreement(outcome.after),
    }


def _encode_agreement(agreement: "Agreement | None") -> dict[str, object] | None:
    if agreement is None:
        return None
    return {"miou": agreement.miou, "iou": agreement.iou, "class_points": agreement.point_counts}
