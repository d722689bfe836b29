"""Self-contained HTML reports, without scripts or external resources. All text is escaped."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import NDArray

from ugvseg import __version__
from ugvseg.classes import ClassTable
from ugvseg.files import write_atomically

PLOT_DPI = 150


@dataclass(frozen=True)
class Table:
    """Cells are rendered with `str`, so format numbers first. All columns but the first align right."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Image:
    rgb: NDArray[np.uint8]
    caption: str

    @property
    def uri(self) -> str:
        return _encode_png_uri(cv2.imencode(".png", self.rgb[..., ::-1])[1].tobytes())


@dataclass(frozen=True)
class Plot:
    """Create the figure with `matplotlib.figure.Figure`, which needs no display, unlike pyplot."""

    figure: Figure
    caption: str

    @property
    def uri(self) -> str:
        for text in self.figure.findobj(Text):
            # Dollar signs in user-defined names are not mathtext. The tick labels of a logarithmic axis are.
            if text.get_text() and r"\mathdefault" not in text.get_text():
                text.set_parse_math(False)
        png = io.BytesIO()
        self.figure.savefig(png, format="png", dpi=PLOT_DPI, bbox_inches="tight", metadata={"Software": None})
        return _encode_png_uri(png.getvalue())


@dataclass(frozen=True)
class Row:
    """Items in one row, which wraps in a narrow window."""

    items: Sequence[Image | Plot | Table]


@dataclass(frozen=True)
class Legend:
    colours: Mapping[str, Sequence[int]]
    """RGB by name."""

    @classmethod
    def from_classes(cls, classes: ClassTable) -> "Legend":
        """List every class that a point can have, and `unlabelled`."""
        class_colours = {entry.name: entry.colour for entry in classes if entry.has_points}
        return cls({**class_colours, classes.names[0]: classes.colours[0].tolist()})


@dataclass(frozen=True)
class Code:
    """Commands or file contents, in a monospace font."""

    text: str


Block = str | Table | Image | Plot | Row | Legend | Code
"""A `str` is a paragraph."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_report(path: Path, title: str, sections: Sequence[Section], notice: str = "") -> None:
    """Write the page atomically. `notice` is highlighted below the title."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ugvseg"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("report.html").render(
        title=title, sections=sections, notice=notice, version=__version__
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")  # A path need not be valid Unicode.


def _encode_png_uri(data: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"
