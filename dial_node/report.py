"""Writes a round as one self-contained HTML page: the trajectories, the uncertainty, and the earlier and new discs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, Rectangle
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from dial_node.maps import Map
from dial_node.options import Strategy
from dial_node.project.records import Disc, Round
from dial_node.scoring.chunk import get_scan_positions
from dial_node.scoring.pooling import Columns
from ugvseg.inspection.report import Block, Plot, Section, Table, write_report

NEW_DISC_COLOUR = "#0057d9"
EARLIER_DISC_COLOUR = "#555555"
VETO_COLOUR = "#8e24aa"
TRAJECTORY_COLOUR = "#111111"
MARGIN_M = 5
MAX_IMAGE_SIDE_PIXELS = 1400
MAX_MAP_COUNT = 40
MAX_ANNOTATED_DISCS = 150
MAX_PANEL_COUNT = 6
PLOT_ASPECT_RATIO = 1.2
PLOT_SIDE_INCHES = 9
MIN_PLOT_HEIGHT_INCHES = 2
FIGURE_WIDTH_INCHES = 10.5
LEGEND_HEIGHT_INCHES = 0.8
ROW_MARGIN_INCHES = 0.3
MIN_PLOTTED_NATS = 1e-30
"""The logarithmic colour scale would draw 0 as an unobserved cell."""


def write_round_report(path: Path, rounds: Sequence[Round], maps: Sequence[Map]) -> None:
    """Write the page for the last of `rounds`."""
    new_round = rounds[-1]
    summary = (
        f"{len(new_round.discs)} disc(s), with an estimated labelling time of {new_round.hours:g} hours. "
        f"They add {new_round.value:,.5g} nats. "
        f"The upper bound for this budget is {new_round.bound:,.5g}, so the gap is {new_round.gap:.3%}."
    )
    log_rows = [(log.path, log.map, log.map_frame, f"{log.scan_count:,}") for log in new_round.logs]
    sections = [
        Section("Map", [summary, *_build_map_plots(maps, new_round)]),
        Section("New discs", [_build_disc_table(new_round.discs)]),
        Section("Rounds", [_build_round_table(rounds)]),
        Section("Logs", [Table(("Log", "Map", "Frame", "Scans"), log_rows)]),
    ]
    write_report(path, f"Discs proposed in round {new_round.number}", sections)


def draw_map(site_map: Map, new_round: Round) -> Figure:
    new_discs = [disc for disc in new_round.discs if disc.map == site_map.name]
    trajectories = [get_scan_positions(scans)[:, :2] for scans in site_map.scans.values()]
    disc_corners = [_compute_bounding_corners(disc) for disc in new_discs]
    all_xy = np.concatenate([site_map.columns.xy, *trajectories, *disc_corners])
    min_xy = np.nanmin(all_xy, axis=0) - MARGIN_M
    max_xy = np.nanmax(all_xy, axis=0) + MARGIN_M
    width_m, height_m = max_xy - min_xy
    figure, panels = _create_panels(width_m, height_m)
    long_axis = int(height_m > width_m)
    panel_edges = np.linspace(min_xy[long_axis], max_xy[long_axis], len(panels) + 1)
    norm = _create_colour_norm(site_map.columns.information)
    for axes, start_m, stop_m in zip(panels, panel_edges, panel_edges[1:], strict=False):
        min_xy[long_axis] = start_m
        max_xy[long_axis] = stop_m
        image = _draw_information(axes, site_map.columns, min_xy, max_xy, new_round.request.voxel_m, norm)
        for trajectory in trajectories:
            axes.plot(*trajectory.T, color=TRAJECTORY_COLOUR, linewidth=0.8)
        _draw_vetoes(axes, site_map)
        _draw_discs(axes, site_map.earlier_discs, EARLIER_DISC_COLOUR, fill_alpha=0.35)
        _draw_discs(axes, new_discs, NEW_DISC_COLOUR, fill_alpha=0)
        axes.set(xlim=(min_xy[0], max_xy[0]), ylim=(min_xy[1], max_xy[1]), aspect="equal")
        axes.ticklabel_format(style="plain", useOffset=False)
    panels[-1].set_xlabel("x (m)")
    panels[0].set_ylabel("y (m)")
    figure.colorbar(image, ax=panels, label="nats", shrink=0.8, extend="both")
    _add_legend(figure, site_map)
    return figure


def _compute_bounding_corners(disc: Disc) -> NDArray[np.float64]:
    """Return the minimum and the maximum (x, y) of the disc, with shape (2, 2)."""
    centre_xy = np.array(disc.centre[:2])
    return np.array([centre_xy - disc.radius_m, centre_xy + disc.radius_m])


def _build_map_plots(maps: Sequence[Map], new_round: Round) -> list[Block]:
    """Plot up to MAX_MAP_COUNT maps, starting with those that have new discs."""
    request = new_round.request
    measure = "entropy" if request.entropy else "mutual information"
    pooling = Strategy.max if request.pool in (Strategy.frames, Strategy.random) else Strategy(request.pool)
    caption = (
        f"Colour is the {measure} above each {request.voxel_m:g} m cell, pooled in voxels by {pooling.value}. "
        "White cells are unobserved."
    )
    names_with_discs = {disc.map for disc in new_round.discs}
    plotted_maps = sorted(maps, key=lambda site_map: site_map.name not in names_with_discs)[:MAX_MAP_COUNT]
    blocks: list[Block] = [
        Plot(draw_map(site_map, new_round), f"{site_map.name}. {caption}") for site_map in plotted_maps
    ]
    if len(maps) > MAX_MAP_COUNT:
        blocks.append(f"{len(maps) - MAX_MAP_COUNT} more maps are not drawn.")
    return blocks


def _create_panels(width_m: float, height_m: float) -> tuple[Figure, list[Axes]]:
    """Split an elongated map into panels along its long axis, so that it is drawn at a legible scale."""
    aspect_ratio = max(width_m / height_m, height_m / width_m)
    panel_count = int(np.clip(np.sqrt(aspect_ratio / PLOT_ASPECT_RATIO), 1, MAX_PANEL_COUNT))
    row_count, column_count = (1, panel_count) if height_m > width_m else (panel_count, 1)
    unclipped_height_inches = PLOT_SIDE_INCHES * (height_m / width_m) * (row_count / column_count) ** 2
    plot_height_inches = float(np.clip(unclipped_height_inches, MIN_PLOT_HEIGHT_INCHES, PLOT_SIDE_INCHES))
    figure_height_inches = plot_height_inches + LEGEND_HEIGHT_INCHES + ROW_MARGIN_INCHES * row_count
    figure = Figure((FIGURE_WIDTH_INCHES, figure_height_inches), layout="compressed")
    panels = figure.subplots(row_count, column_count, squeeze=False)
    return figure, panels.ravel().tolist()


def _create_colour_norm(information: NDArray[np.float64]) -> LogNorm:
    positive = information[information > 0]
    lower, upper = np.percentile(positive, (5, 99.5)) if len(positive) else (1, 1)
    return LogNorm(float(np.clip(lower, upper / 1000, upper / 10)), float(upper))


def _draw_information(
    axes: Axes,
    columns: Columns,
    min_xy: NDArray[np.float64],
    max_xy: NDArray[np.float64],
    voxel_m: float,
    norm: LogNorm,
) -> AxesImage:
    """Draw the columns as an image. Above MAX_IMAGE_SIDE_PIXELS, a pixel is the mean of its observed columns."""
    pixel_m = voxel_m * np.ceil((max_xy - min_xy).max() / voxel_m / MAX_IMAGE_SIDE_PIXELS)
    x_edges = pixel_m * np.arange(min_xy[0] // pixel_m, max_xy[0] // pixel_m + 2)
    y_edges = pixel_m * np.arange(min_xy[1] // pixel_m, max_xy[1] // pixel_m + 2)
    sums, _ = np.histogramdd(columns.xy, [x_edges, y_edges], weights=columns.information)
    counts, _ = np.histogramdd(columns.xy, [x_edges, y_edges])
    means = sums / np.maximum(counts, 1)
    pixels = np.ma.masked_where(counts == 0, np.maximum(means, MIN_PLOTTED_NATS))
    extent = (x_edges[0], x_edges[-1], y_edges[0], y_edges[-1])
    return axes.imshow(pixels.T, "YlOrRd", norm, origin="lower", extent=extent, interpolation="nearest")


def _draw_vetoes(axes: Axes, site_map: Map) -> None:
    for veto in site_map.vetoes:
        axes.add_artist(Circle(veto.centre, veto.radius_m, fill=False, edgecolor=VETO_COLOUR, hatch="//"))
        axes.plot(*veto.centre, "x", color=VETO_COLOUR)


def _draw_discs(axes: Axes, discs: Sequence[Disc], colour: str, fill_alpha: float) -> None:
    outline = [withStroke(linewidth=2.5, foreground="white")]
    for disc in discs:
        x, y, _ = disc.centre
        patch: Patch
        if disc.shape == "square":
            patch = Rectangle((x - disc.radius_m, y - disc.radius_m), 2 * disc.radius_m, 2 * disc.radius_m)
        else:
            patch = Circle((x, y), disc.radius_m)
        patch.set(edgecolor=colour, facecolor=(0.6, 0.6, 0.6, fill_alpha), linewidth=1.6)
        axes.add_artist(patch)
        axes.plot(x, y, ".", color=colour)
        if len(discs) <= MAX_ANNOTATED_DISCS:
            axes.annotate(
                disc.name, (x, y), (0, 5), textcoords="offset points", ha="center", color=colour, path_effects=outline
            )


def _add_legend(figure: Figure, site_map: Map) -> None:
    colours = {"trajectory": TRAJECTORY_COLOUR, "new": NEW_DISC_COLOUR}
    if site_map.earlier_discs:
        colours["earlier"] = EARLIER_DISC_COLOUR
    if site_map.vetoes:
        colours["veto"] = VETO_COLOUR
    lines = [Line2D([], [], color=colour, label=label) for label, colour in colours.items()]
    figure.legend(handles=lines, loc="outside upper center", ncols=len(lines), frameon=False)


def _build_disc_table(discs: Sequence[Disc]) -> Table:
    rows = [
        (
            disc.name,
            disc.map,
            f"{disc.centre[0]:.1f}",
            f"{disc.centre[1]:.1f}",
            disc.scan_name,
            f"{sum(scan_range.stop - scan_range.start for scan_range in disc.scan_ranges):,}",
            f"{disc.information:,.4g}",
        )
        for disc in discs
    ]
    return Table(("Name", "Map", "x (m)", "y (m)", "Centre scan", "Scans in range", "Gain (nats)"), rows)


def _build_round_table(rounds: Sequence[Round]) -> Table:
    rows = [
        (
            round_record.number,
            round_record.created.date(),
            Strategy(round_record.request.pool).value,
            len(round_record.discs),
            f"{round_record.hours:g}",
            f"{round_record.gap:.3%}",
        )
        for round_record in rounds
    ]
    return Table(("Round", "Date", "Pool", "Discs", "Hours", "Gap"), rows)
