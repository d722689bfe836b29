"""Consistency of the manual with the code, and of its links."""

import re
import runpy
from pathlib import Path

import pytest
from support.commands import COMMANDS

from ugvseg.networks.schemas import CardV1, DropoutV1
from ugvseg.schemas import SemanticClassV1

ROOT = Path(__file__).parents[1]
PAGE_PATHS = (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"))
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in PAGE_PATHS}
REFERENCE = PAGES["docs/reference.md"]


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "scripts" / "generate_reference.py"))


def remove_code_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", remove_code_blocks(path.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def list_flags(command):
    return {flag for option in command.params for flag in (*option.opts, *option.secondary_opts) if flag[0] == "-"}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_link_targets_exist(page):
    page_path = ROOT / page
    broken_links = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", remove_code_blocks(PAGES[page])):
        target_path = page_path.parent / target if target else page_path
        if not target_path.exists() or (anchor and anchor not in list_anchors(target_path)):
            broken_links.append((target, anchor))
    assert broken_links == []


@pytest.mark.parametrize("page", sorted(PAGES))
def test_example_commands_use_existing_options(page):
    unknown_flags = []
    for name, command in COMMANDS.items():
        valid_flags = {"--help", *list_flags(command)}
        for arguments in re.findall(rf"\bugvseg {name} ([^`#\n|&]*)", PAGES[page]):
            flags = re.findall(r"(?<!\S)--[\w-]+", arguments)
            unknown_flags += [(name, flag) for flag in flags if flag not in valid_flags]
    assert unknown_flags == []


def test_readme_links_to_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page}" not in PAGES["README.md"]] == []


def test_measurements_page_names_every_benchmark():
    script_names = [path.name for path in ROOT.glob("benchmarks/*.py")]
    assert [name for name in script_names if name not in PAGES["docs/measurements.md"]] == []


def test_generated_tables_are_current(generator):
    expected_text = generator["replace_sections"](REFERENCE, generator["format_sections"]())
    assert expected_text == REFERENCE, "docs/reference.md is stale; run scripts/generate_reference.py"


def test_generator_replaces_only_the_text_between_markers(generator):
    text = "before\n<!--generated:a-->\nstale\n<!--end-->\nafter\n"
    expected_text = "before\n<!--generated:a-->\n\ncurrent\n\n<!--end-->\nafter\n"
    assert generator["replace_sections"](text, {"a": "current"}) == expected_text


def test_generator_rejects_a_page_with_missing_markers(generator):
    with pytest.raises(ValueError, match="expected one pair of markers"):
        generator["replace_sections"]("no markers", {"a": "current"})


def test_reference_describes_every_command_and_option():
    option_cells = re.findall(r"^\| `(--[^` ]+)", REFERENCE, re.MULTILINE)
    described_flags = set(re.findall(r"--[\w-]+", " ".join(option_cells)))
    for name, command in COMMANDS.items():
        assert f"**`ugvseg {name}" in REFERENCE
        assert list_flags(command) <= described_flags, name


@pytest.mark.parametrize("schema_type", [CardV1, DropoutV1, SemanticClassV1])
def test_reference_describes_every_model_card_key(schema_type):
    section = REFERENCE.partition("### Models")[2].partition("### ")[0]
    quoted_words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", section))))
    assert set(schema_type.model_fields) - quoted_words == set()
