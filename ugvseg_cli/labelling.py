"""`ugvseg dial export` and `ugvseg dial import`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dial_node.labelling import DEFAULT_SPACING_M
from ugvseg_cli.console import print_json, print_table, stderr_console, stdout_console, track_progress
from ugvseg_cli.options import Device, DeviceOption, JsonOption, ProjectOption

if TYPE_CHECKING:
    from dial_node.labelling.importing import ImportResult
    from dial_node.project.annotation_store import Export

app = typer.Typer()

MovedLogsOption = Annotated[
    list[Path] | None, typer.Option("--log", metavar="PATH", help="Repeatable: the new path of a log that has moved.")
]
_CLASS_HELP = "Repeatable: a custom class, NAME[,COLOUR][,drivable|ground]. It is stored in the project's classes.yaml."
_SPACING_HELP = "The minimum distance between consecutive exported scans."
_MODEL_HELP = "The model for the initial labels. The default is the project's current model."
_SOURCE_HELP = "Disc names, or returned directories or zip files. The default is every disc in the project's export/."
_FINISHED_HELP = "Whether each disc was checked completely, so that its unchanged labels count as confirmed."
_REPLACE_HELP = "Supersede the earlier imports, which remain on disk."
_OUTPUT_HELP = "Also write the labels of whole scans to this directory."


@app.command("export")
def run_export(
    project: ProjectOption,
    discs: Annotated[list[str] | None, typer.Argument(metavar="DISC", help="The default is all discs.")] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", metavar="CLASS", help=_CLASS_HELP)] = None,
    spacing_m: Annotated[float, typer.Option("--spacing", metavar="METRES", help=_SPACING_HELP)] = DEFAULT_SPACING_M,
    images: Annotated[bool, typer.Option(help="Include the camera images.")] = True,
    model_path: Annotated[Path | None, typer.Option("--model", metavar="DIR", help=_MODEL_HELP)] = None,
    device: DeviceOption = Device.auto,
    moved_logs: MovedLogsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write each disc as a point_labeler directory, initialized with the model's labels. Existing labels are preserved.

    Example: ugvseg dial export --project labelling --class mud,brown --class trail,#d2b48c,drivable
    """
    from dial_node.labelling.classes import add_classes
    from dial_node.labelling.exporting import export_discs
    from dial_node.labelling.log_resolver import relocate_logs
    from dial_node.project.annotation_store import read_exports
    from dial_node.project.directory import read_project
    from ugvseg.networks.model import load_model
    from ugvseg_cli.jit_notice import register_compilation_notice

    register_compilation_notice()
    existing_exports = read_exports(read_project(project))
    existing_names = {export.name for export in existing_exports if export.directory.exists()}
    model = load_model(model_path) if model_path else None
    if moved_logs:
        relocate_logs(project, moved_logs)
    if classes:
        add_classes(project, classes)
    exports = export_discs(
        project,
        discs or (),
        model=model,
        device=device.value,
        spacing_m=spacing_m,
        images=images,
        progress=track_progress,
    )
    if as_json:
        print_json({"discs": [build_export_json(export) for export in exports]})
        return
    for export in exports:
        stdout_console.print(f"{export.name}: {_format_export_result(export, existing_names)}")
    stdout_console.print(
        f"Each directory's README.txt has the labelling instructions. Then: ugvseg dial import --project {project}"
    )


@app.command("import")
def run_import(
    project: ProjectOption,
    sources: Annotated[list[str] | None, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP)] = None,
    finished: Annotated[bool | None, typer.Option("--finished/--unfinished", help=_FINISHED_HELP)] = None,
    replace: Annotated[bool, typer.Option("--replace", help=_REPLACE_HELP)] = False,
    output_directory: Annotated[Path | None, typer.Option("--out", metavar="DIR", help=_OUTPUT_HELP)] = None,
    moved_logs: MovedLogsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate and store partial or complete labels, and propagate them to every scan that covers their disc.

    Only changed labels are ground truth until a disc is finished, by --finished or a FINISHED file in its directory.

    Example: ugvseg dial import ~/Downloads/r1d1.zip --finished --project labelling
    """
    from dial_node.labelling.importing import import_labels
    from dial_node.labelling.log_resolver import relocate_logs
    from ugvseg.files import require_unused_path

    if output_directory:
        require_unused_path(output_directory)
    if moved_logs:
        relocate_logs(project, moved_logs)
    results = import_labels(project, sources or (), finished=finished, replace=replace, progress=track_progress)
    exports = list({result.export.name: result.export for result in results}.values())
    if output_directory:
        _write_scan_labels(project, output_directory)
    if as_json:
        imports = [_build_import_json(result) for result in results]
        print_json({"imports": imports, "discs": [build_export_json(export) for export in exports]})
    else:
        for result in results:
            stdout_console.print(f"{result.export.name}: {_format_import_result(result)}")
        print_label_counts(exports, project)
    errors = [result.error for result in results if result.error]
    for error in errors:
        stderr_console.print(f"error: {error}")
    raise typer.Exit(1 if errors else 0)


def build_export_json(export: "Export") -> dict[str, object]:
    summary = export.read_propagation_summary()
    coverage = None
    if export.latest_import:
        counts = export.latest_import.label_counts
        coverage = {
            "changed": counts.changed,
            "confirmed": counts.confirmed,
            "untouched": counts.untouched,
            "spread": summary.point_counts if summary else None,
        }
    return {
        "name": export.name,
        "state": export.state,
        "folder": str(export.directory),
        "scans": len(export.manifest.files),
        "points": export.manifest.point_count,
        "imports": len(export.imports),
        "coverage": coverage,
        "labelled_scans": summary.scan_count if summary else None,
    }


def format_export_status(export: "Export") -> str:
    """Format the disc's state and the fraction of its points with a changed or confirmed label."""
    record = export.latest_import
    if record is None:
        return export.state
    reviewed_count = _count_labelled(record.label_counts.changed) + _count_labelled(record.label_counts.confirmed)
    reviewed_fraction = reviewed_count / export.manifest.point_count
    summary = export.read_propagation_summary()
    propagation = f"in {summary.scan_count:,} scans" if summary else "not yet propagated"
    return f"{export.state}, {reviewed_fraction:.1%} changed or confirmed, {propagation} (import {record.number})"


def print_label_counts(exports: Sequence["Export"], project_directory: Path) -> None:
    """Print the point counts by class, summed over `exports`, and the next commands to run."""
    records = {export.name: export.latest_import for export in exports if export.latest_import}
    if not records:
        return
    columns = _sum_label_counts(exports)
    class_names = dict.fromkeys(
        entry.name for record in records.values() for entry in record.classes if entry.has_points
    )
    rows = [[name, *(f"{column[name]:,}" for column in columns.values())] for name in class_names]
    rows.append(["all", *(f"{_count_labelled(column):,}" for column in columns.values())])
    stdout_console.print()
    print_table(["Points", *columns], rows, left_aligned_columns=1)
    stdout_console.print("Untouched labels are the model's. Propagated labels are in scans that were not exported.")
    if erased_count := columns["changed"]["unlabelled"]:
        stdout_console.print(f"{erased_count:,} labels were erased, and those points are ignored.")
    for name, record in records.items():
        if record.finished and record.missing_stems:
            stdout_console.print(
                f"{name}: {len(record.missing_stems):,} label files are missing and count as untouched."
            )
    unfinished_names = " ".join(name for name, record in records.items() if not record.finished)
    if unfinished_names:
        stdout_console.print(
            "Until a disc is finished, only its changed labels are ground truth. When it is completely checked:\n"
            f"  ugvseg dial import {unfinished_names} --finished --project {project_directory}"
        )
    stdout_console.print(f"To train on the labels: ugvseg dial retrain --project {project_directory}")


def _sum_label_counts(exports: Sequence["Export"]) -> dict[str, Counter[str]]:
    """Return the point counts by column heading and class name."""
    columns = {heading: Counter[str]() for heading in ("changed", "confirmed", "untouched", "propagated")}
    for export in exports:
        if record := export.latest_import:
            columns["changed"].update(record.label_counts.changed)
            columns["confirmed"].update(record.label_counts.confirmed)
            columns["untouched"].update(record.label_counts.untouched)
        if summary := export.read_propagation_summary():
            columns["propagated"].update(summary.point_counts)
    return columns


def _count_labelled(counts_by_class_name: Mapping[str, int]) -> int:
    return sum(count for name, count in counts_by_class_name.items() if name != "unlabelled")


def _write_scan_labels(project_directory: Path, output_directory: Path) -> None:
    from dial_node.labelling.annotations import write_label_files
    from dial_node.labelling.classes import build_class_table
    from dial_node.project.directory import read_project
    from dial_node.project.model_store import load_current_model

    project = read_project(project_directory)
    classes = build_class_table(project, load_current_model(project))
    file_count = write_label_files(project, classes, output_directory, track_progress)
    stderr_console.print(f"Wrote the labels of {file_count:,} scans to {output_directory}")


def _format_export_result(export: "Export", existing_names: Collection[str]) -> str:
    if export.name in existing_names:
        return f"already exported; its labels are unchanged: {export.directory}"
    if not export.directory.exists():
        return "already exported, but its directory is missing; specify the disc's name to restore it"
    return f"{len(export.manifest.files):,} scans, {export.manifest.point_count:,} points: {export.directory}"


def _build_import_json(result: "ImportResult") -> dict[str, object]:
    return {
        "disc": result.export.name,
        "source": result.source,
        "saved": result.record is not None,
        "problem": result.error,
    }


def _format_import_result(result: "ImportResult") -> str:
    if result.error:
        return f"rejected {result.source}"
    if not result.export.latest_import:
        return f"no label in {result.source} differs from the model's"
    return f"{'saved' if result.record else 'no new changes'}; {format_export_status(result.export)}"
