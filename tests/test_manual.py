"""The manual's links, pictures, commands and settings are real."""

import functools
import re
import shlex
from pathlib import Path

import pytest

from offnorm.pipeline import cli, load_config
from offnorm.runtime import cli as runtime_cli
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PARSERS = {"offnorm": cli.parser, "offnorm-runtime": runtime_cli.parser}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text())


def links(page: Path) -> list[tuple[Path, str]]:
    """Each link's file and anchor."""
    parts = [target.partition("#") for target in re.findall(r"\]\(([^)]+)\)", prose(page))]
    return [((page.parent / name).resolve() if name else page, anchor) for name, _, anchor in parts]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def commands(page: Path) -> list[list[str]]:
    """The lines of shell blocks that run offnorm, and the whole commands within the text."""
    lines = [line for kind, block in BLOCK.findall(page.read_text()) if kind == "sh" for line in block.splitlines()]
    lines += [code for code in re.findall(r"`([^`]+)`", prose(page)) if "--out" in code]
    return [shlex.split(line, comments=True) for line in lines if line.partition(" ")[0] in PARSERS]


@each_page
def test_links_anchors_and_pictures_resolve(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_readme_leads_to_every_page_and_every_picture_is_shown():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}
    assert set(ROOT.glob("docs/pictures/*")) <= {target for page in PAGES for target, _ in links(page)}


def test_every_command_parses_and_its_training_settings_load():
    found = [command for page in PAGES for command in commands(page)]
    assert len(found) > 25
    for program, *arguments in found:
        args = PARSERS[program]().parse_args(arguments)
        if args.command == "train":
            load_config(args.preset, assignments=args.set)


def test_every_example_of_a_config_loads(tmp_path):
    examples = [block for page in PAGES for kind, block in BLOCK.findall(page.read_text()) if kind == "yaml"]
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        load_config(file=str(tmp_path / "example.yaml"))
