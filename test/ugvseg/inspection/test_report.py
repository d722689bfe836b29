import base64
import re

import cv2
import numpy as np
import pytest
from matplotlib.figure import Figure
from support.reports import find_external_links

from ugvseg.inspection.report import Code, Image, Legend, Plot, Row, Section, Table, write_report

MARKUP = '<b title="x">$\\not_maths{$</b>'
RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def render_report(tmp_path, *blocks, title="Title"):
    write_report(tmp_path / "report.html", title, [Section(title, blocks)], notice=title)
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_text_is_escaped_in_every_block_type(tmp_path):
    figure = Figure((2, 2))
    figure.subplots().set(title=MARKUP, xscale="log")
    row = Row([Table([MARKUP], [[MARKUP]]), Image(RGB, MARKUP), Plot(figure, MARKUP)])
    html = render_report(tmp_path, MARKUP, row, Legend({MARKUP: (1, 2, 3)}), Code(MARKUP), title=MARKUP)
    assert "<b " not in html
    assert html.count("&lt;b title=&#34;x&#34;&gt;") == 13


def test_images_are_embedded_losslessly_and_nothing_is_linked(tmp_path):
    html = render_report(tmp_path, Image(RGB, "noise"))
    (source,) = re.findall(r'(?:src|href)="([^"]*)"', html)
    png = base64.b64decode(source.removeprefix("data:image/png;base64,"))
    assert np.array_equal(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)[..., ::-1], RGB)


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<meta http-equiv="x"><img src="data:image/png;base64,AAhttp//AA"><a href="#s1">', []),
        ("<script src='//a.invalid/x.js'></script><a href=other.html>", ["//a.invalid/x.js", "other.html"]),
        ("<style>p { background: url(a.png) } @import 'b.css';</style>", ["a.png", "b.css"]),
        ("<p>See https://a.invalid/x</p>", ["https://a.invalid/x"]),
    ],
)
def test_link_check_finds_external_links_and_ignores_base64(html, expected):
    assert find_external_links(html) == expected


def test_invalid_unicode_in_a_file_name_is_replaced(tmp_path):
    assert "caf? é" in render_report(tmp_path, "caf\udce9 é")
