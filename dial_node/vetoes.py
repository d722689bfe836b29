"""Parses a request's vetoes: the regions that no disc may intersect."""

import logging
import math
from collections.abc import Sequence

from dial_node.maps import Map, find_vetoed_centres
from dial_node.project.records import Disc, LogRecord, Veto
from dial_node.request import Request
from dial_node.scoring.chunk import get_scan_positions
from ugvseg.errors import UgvsegError

logger = logging.getLogger(__name__)


def parse_vetoes(texts: Sequence[str], discs: Sequence[Disc], logs: Sequence[LogRecord]) -> tuple[Veto, ...]:
    """Each of `texts` is the name of one of `discs`, or [MAP:]X,Y[,RADIUS] in metres."""
    return tuple(_parse_veto(text, discs, logs) for text in texts)


def warn_about_ineffective_vetoes(vetoes: Sequence[Veto], maps: Sequence[Map], request: Request) -> None:
    """Warn about each of the request's parsed `vetoes` that neither withdraws a disc nor excludes a candidate."""
    for text, veto in zip(request.veto, vetoes, strict=True):
        trajectories = (
            get_scan_positions(scans)
            for site_map in maps
            if veto in site_map.vetoes
            for scans in site_map.scans.values()
        )
        masks = (find_vetoed_centres(trajectory, veto, request.radius_m, request.shape) for trajectory in trajectories)
        has_effect = veto.withdrawn_disc_name or any(mask.any() for mask in masks)
        if not has_effect:
            logger.warning("the veto %s excludes no candidate disc of these logs; check its coordinates", text)


def _parse_veto(text: str, discs: Sequence[Disc], logs: Sequence[LogRecord]) -> Veto:
    for disc in discs:
        if disc.name == text.strip().lower():
            return Veto(
                log_id=disc.log_id, centre=disc.centre[:2], radius_m=disc.radius_m, withdrawn_disc_name=disc.name
            )
    map_name, _, circle_text = text.rpartition(":")
    circle = _parse_circle(circle_text)
    if circle is None:
        alternative = f", or the name of an earlier disc, such as {discs[0].name}" if discs else ""
        raise UgvsegError(f"invalid veto {text!r}; expected X,Y or X,Y,RADIUS in metres{alternative}")
    logs_by_map = {log.map: log for log in logs}
    needs_map_name = bool(map_name) or len(logs_by_map) > 1
    log = logs_by_map.get(map_name.strip()) if needs_map_name else logs[0]
    if log is None:
        raise UgvsegError(f"prefix the veto {text!r} with its map and a colon; the maps are {', '.join(logs_by_map)}")
    x, y, radius_m = circle
    return Veto(log_id=log.id, centre=(x, y), radius_m=radius_m)


def _parse_circle(text: str) -> tuple[float, float, float] | None:
    """Parse X,Y[,RADIUS], with a default radius of 0. Return None if `text` is invalid."""
    try:
        numbers = [float(number) for number in text.split(",")]
    except ValueError:
        return None
    if len(numbers) not in (2, 3) or not all(map(math.isfinite, numbers)):
        return None
    radius_m = numbers[2] if len(numbers) == 3 else 0.0
    return (numbers[0], numbers[1], radius_m) if radius_m >= 0 else None
