"""`model train`, `model train-teacher` and `model train-lidar`."""

from contextlib import ExitStack
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions
from ugvseg_cli.console import print_json, print_table, stderr_console, stdout_console, track_progress
from ugvseg_cli.options import JsonOption, LogsArgument, add_log_options

app = typer.Typer()

LOSS_REPORT_COUNT = 20
OutputDirectoryOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="The new model's directory.")]
BaseModelOption = Annotated[Path | None, typer.Option(metavar="DIR", help="The initial model. Default: the starter.")]
TeacherWeightsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A local model.safetensors of facebook/dinov2-small. Default: download it."),
]
TeacherHeadOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A head from `model train-teacher`. Default: the shipped one.")
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**31, help="The random seed for crops and dropout.")]


def require_torch() -> None:
    if not find_spec("torch"):
        raise UgvsegError("training needs torch: in the checkout, run pip install '.[train]'")


@app.command("train")
def train_camera(
    data_paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...", help="Labelled logs, directories with images/ and masks/, or one recipe.yaml."
        ),
    ],
    output_directory: OutputDirectoryOption,
    model: BaseModelOption = None,
    backbone: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Initial ResNet-18 safetensors, instead of --model.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The number of optimizer steps. Default: 1000.")] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, max=1024, help="The number of crops per step. Default: 6.")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(min=0, max=1, help="Default: 0.0005, or 0.002 from a backbone.")
    ] = None,
    seed: SeedOption = 0,
    teacher_weights: TeacherWeightsOption = None,
    teacher_head: TeacherHeadOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train ICNet. After an interruption, the same command resumes from the last checkpoint.

    A recipe's `training` section replaces the defaults. Its backbone and its teacher are downloaded if necessary.

    Example: ugvseg model train my_images sequences/00 --out my_model --steps 2000
    """
    if model and backbone:
        raise UgvsegError("specify --model or --backbone, not both")
    require_torch()
    from ugvseg.networks.model import load_model
    from ugvseg.networks.pretrained import RESNET18, fetch_weights
    from ugvseg.training.recipe import load_recipe

    # Validate the arguments before the slow import of torch.
    recipe = load_recipe(data_paths)
    training = recipe.training
    if (teacher_weights or teacher_head) and not recipe.needs_teacher:
        raise UgvsegError("--teacher-weights and --teacher-head need a recipe with a `teacher` entry in a source")
    if training.backbone and not (model or backbone):
        backbone = fetch_weights(RESNET18)
    base = backbone or load_model(model)

    from ugvseg.networks.teacher.teacher import load_teacher
    from ugvseg.training.fit import Schedule
    from ugvseg.training.train import train_model

    steps = steps or training.steps
    if learning_rate is None:
        learning_rate = training.learning_rate or (2e-3 if backbone else 5e-4)
    schedule = Schedule(
        steps=steps,
        batch_size=batch_size or training.batch_size,
        learning_rate=learning_rate,
        seed=seed,
        backbone_gain=training.backbone_gain,
        plateau_fraction=training.plateau_fraction,
        averaging_fraction=training.averaging_fraction,
    )
    teacher = load_teacher(teacher_weights, teacher_head) if recipe.needs_teacher else None
    step_losses = train_model(recipe, base, schedule, output_directory, teacher, track_progress)
    # The teacher's progress display closes before the first step ends. Rich 13 cannot nest displays.
    first_step_loss = list(islice(step_losses, 1))
    report_period_steps = max(1, steps // LOSS_REPORT_COUNT)
    losses = []
    for step, loss in track_progress(chain(first_step_loss, step_losses), "Training", steps):
        losses.append(loss)
        if step % report_period_steps == 0:
            stderr_console.print(f"step {step:,} of {steps:,}: loss {sum(losses) / len(losses):.3f}")
            losses.clear()
    if as_json:
        print_json({"model": str(output_directory), "steps": steps})
    else:
        stdout_console.print(f"Wrote {output_directory}. Use it with --model, or as ldls_node's `model` parameter.")


@app.command()
def train_teacher(
    recipe_path: Annotated[Path, typer.Argument(metavar="RECIPE", help="A recipe.yaml with `teacher` entries.")],
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE", help="The new head, in safetensors format.")],
    steps: Annotated[int, typer.Option(min=1, help="The number of optimizer steps.")] = 2000,
    seed: SeedOption = 0,
    teacher_weights: TeacherWeightsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the teacher's head on a recipe's labelled sources. Downloads facebook/dinov2-small (88 MB) if necessary.

    Example: ugvseg model train-teacher recipe.yaml --out head.safetensors
    """
    require_torch()
    from ugvseg.files import create_atomically
    from ugvseg.networks.model import load_model
    from ugvseg.training.recipe import read_recipe

    recipe = read_recipe(recipe_path)
    classes = recipe.classes or load_model().classes

    from ugvseg.networks.teacher.encoder import load_encoder
    from ugvseg.networks.teacher.head import save_head
    from ugvseg.training.teacher_head import train_head

    with create_atomically(output_path) as temporary_path:
        head = train_head(recipe, classes, load_encoder(teacher_weights), steps, seed, track_progress)
        save_head(head, temporary_path)
    if as_json:
        print_json({"head": str(output_path), "steps": steps})
    else:
        stdout_console.print(f"Wrote {output_path}. Use it with --teacher-head.")


@app.command()
@add_log_options
def train_lidar(
    logs: LogsArgument,
    output_directory: OutputDirectoryOption,
    model: BaseModelOption = None,
    scans: Annotated[int, typer.Option(min=1, max=10_000, help="The number of scans to sample from the logs.")] = 200,
    as_json: JsonOption = False,
    *,
    options: LogOptions,
) -> None:
    """Train the LiDAR network on a log's ground truth or, if it has none, on the camera network's confident labels.

    Example: ugvseg model train-lidar monday_bag tuesday_bag --out my_model
    """
    require_torch()
    from ldls_node.adaptation import distillation
    from ugvseg.logs import open_log
    from ugvseg.networks.model import load_model

    base_model = load_model(model)
    with ExitStack() as stack:
        open_logs = [stack.enter_context(open_log(path, options)) for path in logs]
        summary = distillation.train_lidar(open_logs, base_model, output_directory, scans, track_progress)
    if as_json:
        print_json(
            {
                "model": str(output_directory),
                "true_scans": summary.ground_truth_scan_count,
                "camera_scans": summary.pseudo_labelled_scan_count,
                "examples": summary.example_counts,
            }
        )
        return
    rows = [(name, f"{count:,}") for name, count in summary.example_counts.items()]
    print_table(["class", "examples"], rows, left_aligned_columns=1)
    stdout_console.print(
        f"Trained on {summary.ground_truth_scan_count} scans with ground truth "
        f"and {summary.pseudo_labelled_scan_count} with the camera network's labels."
    )
    stdout_console.print(
        f"Wrote {output_directory}. Use it with --model and --surround, or as ldls_node's `model` parameter."
    )
