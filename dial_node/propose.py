"""One round of DiAL, from logs to a project. The command and the node both call `propose_round`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np

from dial_node.maps import Map, transform_discs_and_vetoes
from dial_node.project.directory import Project, is_project, lock_project, read_project
from dial_node.project.model_store import load_current_model
from dial_node.project.records import Disc, LogRecord, Round, Veto
from dial_node.project.schemas import ScanTable
from dial_node.report import write_round_report
from dial_node.request import Request
from dial_node.scoring.chunk import get_combined_fingerprint, get_scan_positions
from dial_node.scoring.pooling import collapse_into_columns
from dial_node.scoring.score_cache import ScoreCache
from dial_node.selection.strategies import SelectedDiscs, select_discs
from dial_node.sources import MISSING_POSES_HINT, LogSource, create_scoring_job, identify_logs, inspect_logs
from dial_node.vetoes import parse_vetoes, warn_about_ineffective_vetoes
from ugvseg.errors import UgvsegError
from ugvseg.logs import LogOptions
from ugvseg.logs.factory import DEFAULT_OPTIONS
from ugvseg.networks.model import Model, load_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """The current stage, with its completed and total scan counts if the total is known."""

    stage: str
    completed_count: int = 0
    total_count: int | None = None


ProgressCallback = Callable[[Progress], None]


@dataclass(frozen=True)
class Proposal:
    """A project with its new round, and the maps from which that round was selected."""

    project: Project
    maps: Sequence[Map]

    @property
    def round(self) -> Round:
        return self.project.rounds[-1]


def propose_round(
    request: Request, options: LogOptions = DEFAULT_OPTIONS, on_progress: ProgressCallback = lambda _: None
) -> Proposal:
    """Score the logs, select the next discs and record them. `on_progress` may raise to cancel; scores stay cached."""
    on_progress(Progress("Opening the logs"))
    model = _load_scoring_model(request, options)
    sources = inspect_logs(request, options)
    with lock_project(request.project, create=True) as project:
        sources = identify_logs(sources, project.logs)
        logs = [source.record for source in sources]
        parse_vetoes(request.veto, project.discs, logs)  # Raise a syntax error before scoring, which can take hours.

        score_cache = score_logs(sources, model, project, request, on_progress)

        on_progress(Progress("Pooling"))
        scans_by_log = _read_scan_tables(logs, score_cache)
        earlier_discs, earlier_vetoes = transform_discs_and_vetoes(project, scans_by_log)
        new_vetoes = parse_vetoes(request.veto, earlier_discs, logs)
        vetoes = [*earlier_vetoes, *new_vetoes]
        maps = build_maps(logs, scans_by_log, score_cache, project, earlier_discs, vetoes, request)
        warn_about_ineffective_vetoes(new_vetoes, maps, request)

        selection = select_discs(maps, request, project.next_round_number, _create_gap_callback(on_progress))
        new_round = _build_round(project.next_round_number, request, model, logs, new_vetoes, selection)

        on_progress(Progress("Drawing the map"))
        project = project.add_round(
            new_round, scans_by_log, lambda path: write_round_report(path, (*project.rounds, new_round), maps)
        )
        score_cache.remove_stale_entries()
        return Proposal(project, maps)


def score_logs(
    sources: Sequence[LogSource], model: Model | None, project: Project, request: Request, on_progress: ProgressCallback
) -> ScoreCache:
    """Estimate each point's uncertainty and pool it in voxels, for every chunk that the project has not cached."""
    jobs = {source.record.id: create_scoring_job(source, model, request) for source in sources}
    score_cache = ScoreCache(project, jobs)

    def report_progress(*counts: int) -> None:
        on_progress(Progress("Scoring", *counts))

    score_cache.score_missing_chunks(request.cluster, report_progress)
    return score_cache


def build_maps(
    logs: Sequence[LogRecord],
    scans_by_log: Mapping[str, ScanTable],
    score_cache: ScoreCache,
    project: Project,
    earlier_discs: Sequence[Disc],
    vetoes: Sequence[Veto],
    request: Request,
) -> list[Map]:
    """Merge each map's voxels into columns. Discs and vetoes belong to their log's current map, even if renamed."""
    map_names_by_log = {log.id: log.map for log in (*project.logs.values(), *logs)}
    withdrawn_names = {veto.withdrawn_disc_name for veto in vetoes}
    active_discs = [disc for disc in earlier_discs if disc.name not in withdrawn_names]
    frames_by_map = {log.map: log.map_frame for log in logs}
    maps = []
    for map_name, frame in frames_by_map.items():
        log_ids = [log.id for log in logs if log.map == map_name]
        maps.append(
            Map(
                map_name,
                frame,
                {log_id: scans_by_log[log_id] for log_id in log_ids},
                collapse_into_columns(score_cache.read_voxels(log_ids), request.pool, request.voxel_m),
                [disc for disc in active_discs if map_names_by_log[disc.log_id] == map_name],
                [veto for veto in vetoes if map_names_by_log[veto.log_id] == map_name],
            )
        )
    return maps


def _load_scoring_model(request: Request, options: LogOptions) -> Model | None:
    """Load the request's model, or else the project's, and check that it has a network that can score the logs."""
    if request.samples:
        return None
    uses_project_model = not request.model and is_project(request.project)
    if uses_project_model:
        project = read_project(request.project)
        model = load_current_model(project)
    else:
        model = load_model(request.model)
    if options.cameras == ():
        model.require_lidar()
    elif not request.entropy and not model.card.dropout:
        if not model.lidar:
            raise UgvsegError(
                f"the model in {model.directory} has no dropout, so its passes would be identical and every point's "
                "mutual information zero; declare the dropout in its card, or use predictive entropy with --entropy"
            )
        logger.info("The camera network has no dropout, so only the LiDAR network is used for scoring")
    return model


def _read_scan_tables(logs: Sequence[LogRecord], score_cache: ScoreCache) -> dict[str, ScanTable]:
    scans_by_log = {}
    for log in logs:
        scans_by_log[log.id] = score_cache.read_scans(log.id)
        _validate_scan_table(log, scans_by_log[log.id])
    return scans_by_log


def _validate_scan_table(log: LogRecord, scans: ScanTable) -> None:
    lacks_pose = np.isnan(get_scan_positions(scans)).any(axis=1)
    missing_pose_count = int(lacks_pose.sum())
    if missing_pose_count == len(scans):
        raise UgvsegError(
            f"none of the {len(scans):,} scans of {log.path} has a pose at its timestamp. {MISSING_POSES_HINT}"
        )
    if missing_pose_count:
        logger.warning("%s: %d of %d scans have no pose, and are skipped", log.path, missing_pose_count, len(scans))
    if not scans["information"].any():
        logger.warning(
            "%s: every point has zero uncertainty; `ugvseg check` reports whether any is in a camera's view", log.path
        )


def _create_gap_callback(on_progress: ProgressCallback) -> Callable[[float], None]:
    return lambda gap: on_progress(Progress(f"Selecting, gap {gap:.2%}"))


def _build_round(
    number: int,
    request: Request,
    model: Model | None,
    logs: Sequence[LogRecord],
    vetoes: tuple[Veto, ...],
    selection: SelectedDiscs,
) -> Round:
    return Round(
        number=number,
        created=datetime.now(timezone.utc).replace(microsecond=0),
        request=request.to_record(),
        model_fingerprint=get_combined_fingerprint(model) if model else None,
        value=sum(disc.information for disc in selection.discs),
        bound=selection.bound,
        logs=tuple(logs),
        vetoes=vetoes,
        discs=selection.discs,
    )
