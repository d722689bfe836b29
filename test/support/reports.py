"""Checks of the HTML reports."""

import re

REFERENCE = re.compile(r"""(?:\b(?:src|srcset|href|action)=|url\(|@import\s+)["']?([^"'\s>)]+)|(\b\w+://[^"'\s<)]+)""")
"""Matches an attribute or a CSS rule that references a resource, and any absolute URL."""


def find_external_links(html):
    """Return every reference except embedded data and anchors within the page."""
    targets = [attribute or url for attribute, url in REFERENCE.findall(html)]
    return [target for target in targets if not target.startswith(("data:", "#"))]
