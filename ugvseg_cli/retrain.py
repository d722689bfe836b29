"""`ugvseg dial retrain` and `ugvseg dial rollback`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ugvseg_cli.console import print_json, print_table, stdout_console, track_progress
from ugvseg_cli.options import JsonOption, ProjectOption
from ugvseg_cli.train import require_torch

if TYPE_CHECKING:
    from dial_node.project.model_records import ModelRecord, NetworkEvaluation, RetrainingRecord
    from dial_node.retraining.retrain import RetrainingResult

app = typer.Typer()

DEFAULT_STEPS = 120
_STEPS_HELP = "Training steps for the camera network; 0 skips it."
_MODEL_HELP = "The model to fine-tune and to compare with. The default is the project's current model."


@app.command("retrain")
def run_retrain(
    project: ProjectOption,
    steps: Annotated[int, typer.Option(min=0, metavar="N", help=_STEPS_HELP)] = DEFAULT_STEPS,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help=_MODEL_HELP)] = None,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune both networks on the imported labels, and promote each that improves on the held-out tiles.

    After an interruption, the same command resumes from the last checkpoint.

    Example: ugvseg dial retrain --project labelling
    """
    require_torch()
    from dial_node.retraining.retrain import retrain_model

    result = retrain_model(project, steps, model, track_progress)
    if as_json:
        print_json(_build_result_json(result))
    else:
        _print_result(result, project)


@app.command("rollback")
def run_rollback(
    project: ProjectOption,
    number: Annotated[int | None, typer.Option("--to", metavar="N", help="A model number from `status`.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Make the previous model current. No model is deleted, so --to can also select a later one.

    Example: ugvseg dial rollback --project labelling
    """
    from dial_node.project.model_store import roll_back_model

    record, path = roll_back_model(project, number)
    if as_json:
        print_json({"number": record.number, "model": str(path)})
    else:
        stdout_console.print(f"{path} is now model {record.number}. Restart a running node to load it.")


def format_model_record(record: "ModelRecord") -> str:
    from dial_node.retraining.promotion import format_evaluation

    if retraining := record.retraining:
        origin = f"camera {format_evaluation(retraining.camera)}. LiDAR {format_evaluation(retraining.lidar)}"
    else:
        origin = f"a copy of {record.copied_from}"
    return f"Model {record.number} ({record.created:%Y-%m-%d}): {origin}"


def _build_result_json(result: "RetrainingResult") -> dict[str, object]:
    record = result.record
    return {
        "discs": record.disc_names,
        "new_classes": record.new_class_names,
        "camera": _build_evaluation_json(record.camera),
        "lidar": _build_evaluation_json(record.lidar),
        "taught_by_camera": record.used_distillation,
        "promoted": result.model_number is not None,
        "number": result.model_number,
        "model": str(result.model_path),
    }


def _build_evaluation_json(evaluation: "NetworkEvaluation") -> dict[str, object]:
    from dial_node.retraining.promotion import compute_mious, find_rejection_reason, is_promoted

    values: dict[str, object] = {
        "promoted": is_promoted(evaluation),
        "objection": find_rejection_reason(evaluation),
        "before": evaluation.current_iou,
        "after": evaluation.candidate_iou,
    }
    if not evaluation.skip_reason:
        values["miou_before"], values["miou_after"] = compute_mious(evaluation)
    return values


def _print_result(result: "RetrainingResult", project_directory: Path) -> None:
    from dial_node.retraining.promotion import format_evaluation

    record = result.record
    _print_iou_table(record)
    lidar_title = "LiDAR, with distillation from the camera" if record.used_distillation else "LiDAR"
    stdout_console.print(f"Camera: {format_evaluation(record.camera)}.")
    stdout_console.print(f"{lidar_title}: {format_evaluation(record.lidar)}.")
    if result.model_number is None:
        stdout_console.print(f"The model remains {result.model_path}. Labelling more discs may help.")
        return
    if record.new_class_names:
        stdout_console.print(f"New classes: {', '.join(record.new_class_names)}. See above for each network's IoU.")
    stdout_console.print(
        f"Model {result.model_number} is current. Use it as --model {result.model_path}, or as ldls_node's `model`."
    )
    stdout_console.print(f"To revert: ugvseg dial rollback --project {project_directory}")


def _print_iou_table(record: "RetrainingRecord") -> None:
    columns = {}
    for network, evaluation in (("camera", record.camera), ("LiDAR", record.lidar)):
        if not evaluation.skip_reason:
            columns[f"{network} current"] = evaluation.current_iou
            columns[f"{network} candidate"] = evaluation.candidate_iou
    class_names = dict.fromkeys(name for iou in reversed(columns.values()) for name in iou)
    rows = []
    for name in class_names:
        cells = [f"{iou[name]:.1f}" if name in iou else "-" for iou in columns.values()]
        rows.append([name, *cells])
    if rows:
        print_table(["held-out IoU", *columns], rows, left_aligned_columns=1)
