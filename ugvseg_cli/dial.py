"""`ugvseg dial`: select the discs of a map to label next."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dial_node.options import (
    DEFAULT_PASS_COUNT,
    DEFAULT_RADIUS_M,
    DEFAULT_VOXEL_M,
    HOURS_PER_DISC,
    HOURS_PER_SCAN,
    Shape,
    StoppingCriteria,
    Strategy,
)
from ldls_node.settings import Settings
from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions
from ugvseg_cli import labelling, retrain
from ugvseg_cli.console import open_progress_display, print_json, stderr_console, stdout_console
from ugvseg_cli.options import Device, JsonOption, LogsArgument, ProjectOption, add_log_options, parse_assignments

if TYPE_CHECKING:
    from dial_node.project.annotation_store import Export
    from dial_node.project.records import Disc, Round

app = typer.Typer(help="Select regions to label, export them, import their labels and retrain.", no_args_is_help=True)
app.add_typer(labelling.app)
app.add_typer(retrain.app)

RadiusOption = Annotated[float, typer.Option(metavar="METRES", help="A disc's radius, or half a square's side length.")]
ShapeOption = Annotated[Shape, typer.Option(help="Squares are aligned with the map's axes.")]
GapOption = Annotated[float, typer.Option(metavar="P", help="Stop selecting when the optimality gap is at most P%.")]
TimeLimitOption = Annotated[float, typer.Option(metavar="S", help="Stop selecting after S seconds, at any gap.")]
_HOURS_HELP = f"The time to label one disc, for --hours. Default: {HOURS_PER_DISC}, or {HOURS_PER_SCAN} for a frame."
_POOL_HELP = "Voxel pooling: max in early rounds, min in later ones. The other values are baselines."
_VETO_HELP = "Repeatable: a region that no disc may intersect, [MAP:]X,Y[,RADIUS], or a disc to withdraw, such as r1d2."
_MAP_HELP = "The logs' map name: once for all logs, or once for each. By default each log has a separate map."
_MODEL_HELP = "A model directory. Default: the project's current model."
_SAMPLES_HELP = "A directory of softmax samples, instead of a model."
_SET_HELP = "The scale of the camera network's input image."


@app.command("propose")
@add_log_options
def propose_discs(
    logs: LogsArgument,
    project: ProjectOption,
    discs: Annotated[int | None, typer.Option(metavar="N", help="The budget, in discs.")] = None,
    hours: Annotated[float | None, typer.Option(metavar="H", help="The budget, in hours of labelling.")] = None,
    hours_per_disc: Annotated[float | None, typer.Option(metavar="H", help=_HOURS_HELP)] = None,
    radius: RadiusOption = DEFAULT_RADIUS_M,
    shape: ShapeOption = Shape.disc,
    pool: Annotated[Strategy, typer.Option(help=_POOL_HELP)] = Strategy.max,
    veto: Annotated[list[str] | None, typer.Option(metavar="REGION", help=_VETO_HELP)] = None,
    maps: Annotated[list[str] | None, typer.Option("--map", metavar="NAME", help=_MAP_HELP)] = None,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help=_MODEL_HELP)] = None,
    samples: Annotated[str | None, typer.Option(metavar="DIR", help=_SAMPLES_HELP)] = None,
    entropy: Annotated[bool, typer.Option("--entropy", help="Use predictive entropy, which needs no dropout.")] = False,
    passes: Annotated[int, typer.Option(metavar="T", help="The number of dropout passes.")] = DEFAULT_PASS_COUNT,
    voxel_m: Annotated[float, typer.Option(metavar="METRES", help="The side length of a voxel.")] = DEFAULT_VOXEL_M,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="image_ratio=R", help=_SET_HELP)] = None,
    device: Annotated[Device, typer.Option(help="Scoring runs only on the CPU.")] = Device.auto,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Score on this Dask cluster.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed for --pool random.")] = 0,
    gap_percent: GapOption = StoppingCriteria.gap_percent,
    time_limit_s: TimeLimitOption = StoppingCriteria.time_limit_s,
    as_json: JsonOption = False,
    *,
    options: LogOptions,
) -> None:
    """Add a round to the project: the discs that add the most information, and a map. Resumes an interrupted run.

    In --poses and --samples, {log} expands to each log's path and {name} to its name. A model with a LiDAR
    network scores the whole scan, and works with --camera none. With --transform-timeout-ms at its default,
    this command waits up to 1000 ms for each pose.

    Example: ugvseg dial propose monday_bag tuesday_bag --project labelling --discs 4
    """
    from dial_node.propose import propose_round
    from dial_node.request import Request
    from ugvseg.files import validate_record

    if device is Device.cuda:
        raise UgvsegError("scoring runs only on the CPU; omit --device, and use --cluster to score on more machines")
    request_fields = {
        "logs": logs,
        "project": project,
        "discs": discs,
        "hours": hours,
        "hours_per_disc": hours_per_disc,
        "radius_m": radius,
        "shape": shape,
        "pool": pool,
        "veto": veto or (),
        "maps": maps or (),
        "poses": options.poses and str(options.poses),
        "model": model,
        "samples": samples,
        "entropy": entropy,
        "passes": passes,
        "image_ratio": _parse_image_ratio(overrides),
        "voxel_m": voxel_m,
        "cluster": cluster,
        "seed": seed,
        "gap_percent": gap_percent,
        "time_limit_s": time_limit_s,
    }
    request = validate_record(Request, request_fields, "the options")
    with open_progress_display() as update_progress:
        proposal = propose_round(
            request,
            replace(options, poses=None),
            lambda progress: update_progress(progress.stage, progress.completed_count, progress.total_count),
        )
    if as_json:
        print_json({**_encode_round_json(proposal.round), "map": str(proposal.project.map_path)})
        return
    stdout_console.print(_format_round(proposal.round))
    for disc in proposal.round.discs:
        stdout_console.print(_format_disc(disc))
    stdout_console.print(f"Open {proposal.project.map_path}")
    stdout_console.print(f"To label them: ugvseg dial export --project {project}")


@app.command("select")
def select_centres(
    file: Annotated[Path, typer.Argument(metavar="FILE.npz", help="cells (M, 2), information (M), centres (n, 2).")],
    discs: Annotated[int, typer.Option(metavar="N", min=1, help="The number of centres to select.")],
    radius: RadiusOption = DEFAULT_RADIUS_M,
    shape: ShapeOption = Shape.disc,
    gap_percent: GapOption = StoppingCriteria.gap_percent,
    time_limit_s: TimeLimitOption = StoppingCriteria.time_limit_s,
    as_json: JsonOption = False,
) -> None:
    """Run only the solver, on your own arrays. An optional array `earlier` (k, 2) has the centres of labelled discs.

    Example: ugvseg dial select problem.npz --discs 4 --radius 50 --json
    """
    from dial_node.selection.arrays import read_coverage_matrix
    from dial_node.selection.solve import solve_max_coverage

    criteria = StoppingCriteria(gap_percent, time_limit_s)
    with open_progress_display() as update_progress:
        update_progress("Reading", 0, None)
        coverage = read_coverage_matrix(file, radius, shape)
        selection = solve_max_coverage(
            coverage, discs, criteria, lambda gap: update_progress(f"Selecting, gap {gap:.2%}", 0, None)
        )
    if len(coverage) < discs:
        stderr_console.print(f"There are only {len(coverage):,} centres, so all are selected.")
    selected = selection.centre_indices.tolist()
    if as_json:
        print_json({"selected": selected, "value": selection.value, "bound": selection.bound, "gap": selection.gap})
        return
    stdout_console.print(f"Centres {', '.join(map(str, selected))}")
    stdout_console.print(_format_objective(selection.value, selection.bound, selection.gap))


@app.command("status")
def show_status(
    project_directory: Annotated[Path, typer.Option("--project", metavar="DIR", help="The labelling project.")],
    as_json: JsonOption = False,
) -> None:
    """Show a project's rounds, the state of each disc, the label counts by class, and its models.

    Example: ugvseg dial status --project labelling
    """
    from dial_node.project.annotation_store import read_exports
    from dial_node.project.directory import read_project
    from dial_node.project.model_store import read_model_history
    from dial_node.project.serialization import encode_model_record

    project = read_project(project_directory)
    exports = read_exports(project)
    history = read_model_history(project)
    withdrawn_names = [veto.withdrawn_disc_name for veto in project.vetoes if veto.withdrawn_disc_name]
    if as_json:
        print_json(
            {
                "rounds": [_encode_round_json(past_round) for past_round in project.rounds],
                "withdrawn": withdrawn_names,
                "discs": [labelling.build_export_json(export) for export in exports],
                "models": [encode_model_record(record).model_dump(mode="json") for record in history.records],
                "current_model": history.current_number,
            }
        )
        return
    _print_disc_states(project.rounds, exports, withdrawn_names)
    if project.rounds:
        # The top-level map.html is stale after the last round is deleted, so name the round's own file.
        stdout_console.print(f"Open {project.get_round_map_path(project.rounds[-1].number)}")
    else:
        stdout_console.print("No round is complete; `ugvseg dial propose` resumes.")
    labelling.print_label_counts(exports, project_directory)
    if history.records:
        stdout_console.print()
    for record in history.records:
        suffix = " (current)" if record.number == history.current_number else ""
        stdout_console.print(f"{retrain.format_model_record(record)}{suffix}")


def _parse_image_ratio(overrides: list[str] | None) -> float:
    values = parse_assignments(overrides)
    settings = Settings().replace_values(values)
    ignored_names = sorted(set(values) - {"image_ratio"})
    if ignored_names:
        stderr_console.print(f"Scoring does not diffuse labels, so it ignores {', '.join(ignored_names)}.")
    return settings.image_ratio


def _print_disc_states(rounds: Sequence["Round"], exports: Sequence["Export"], withdrawn_names: Sequence[str]) -> None:
    unmatched_exports = {export.name: export for export in exports}
    for past_round in rounds:
        stdout_console.print(_format_round(past_round))
        for disc in past_round.discs:
            states = ["withdrawn"] if disc.name in withdrawn_names else []
            for export in exports:
                if export.matches_disc(disc):
                    del unmatched_exports[export.name]
                    alias = "" if export.name == disc.name else f"as {export.name}, "
                    states.append(alias + labelling.format_export_status(export))
            stdout_console.print(f"{_format_disc(disc)}: {'; '.join(states) or 'not exported'}")
    for export in unmatched_exports.values():
        stdout_console.print(f"{export.name}, of a round that was deleted: {labelling.format_export_status(export)}")


def _encode_round_json(dial_round: "Round") -> dict[str, object]:
    from dial_node.project.serialization import encode_round

    return {**encode_round(dial_round).model_dump(mode="json"), "gap": dial_round.gap, "hours": dial_round.hours}


def _format_round(dial_round: "Round") -> str:
    return (
        f"Round {dial_round.number} ({dial_round.created:%Y-%m-%d}, {Strategy(dial_round.request.pool).value}): "
        f"{len(dial_round.discs)} disc(s), an estimated {dial_round.hours:g} hours of labelling. "
        f"{_format_objective(dial_round.value, dial_round.bound, dial_round.gap)}"
    )


def _format_objective(value: float, bound: float, gap: float) -> str:
    return f"Information {value:.6g}, of at most {bound:.6g}: a gap of {gap:.3%}"


def _format_disc(disc: "Disc") -> str:
    return (
        f"  {disc.name:7} x {disc.centre[0]:10.1f}  y {disc.centre[1]:10.1f}  adds {disc.information:<9.4g} "
        f"scan {disc.scan_name} of map {disc.map}"
    )
