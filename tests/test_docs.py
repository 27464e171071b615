"""The manual agrees with the repository. Run as a script, this updates the field reference in docs/recipes.md."""

import re
import shlex
from pathlib import Path

import pytest

from hdcn.cli import build_parser
from hdcn.migrations import RENAMED_RECIPE_FIELDS
from hdcn.recipes.reference import generate_field_reference

ROOT = Path(__file__).parents[1]
CHANGELOG = ROOT / "CHANGELOG.md"
RECIPES_PAGE = ROOT / "docs" / "recipes.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("prototxt/*.md")])
FIELD_REFERENCE_MARKER = "run `python tests/test_docs.py`. -->\n"
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A path in backticks names a repository file if it starts with one of these, or with a package of tools/hdcn/.
TOP_LEVEL_DIRECTORIES = {".ci", "benchmarks", "docs", "examples", "matlab_compat", "prototxt", "runs", "tests", "tools"}
PACKAGE_DIRECTORY = ROOT / "tools" / "hdcn"


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_link_valid(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


def list_repository_paths(page):
    paths = []
    for directory, remainder in re.findall(r"`([\w.]+)/([\w./-]*)`", read_prose(page)):
        if directory in TOP_LEVEL_DIRECTORIES:
            paths.append(ROOT / directory / remainder)
        elif remainder.endswith(".py"):
            paths.append(PACKAGE_DIRECTORY / directory / remainder)
    return paths


def list_hdcn_commands(page):
    """Return the arguments of each `hdcn` or `python -m hdcn` line in the sh blocks of `page`."""
    blocks = [code for language, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")) if language == "sh"]
    script = "".join(blocks).replace("\\\n", " ")
    pattern = r"^(?:\w+=\S* )*(?:\.venv/bin/|.* -m (?:-- )?)?hdcn (.*?)(?: [>|].*)?$"
    return [shlex.split(line, comments=True) for line in re.findall(pattern, script, re.MULTILINE)]


def generate_recipes_page():
    prose, marker, _ = RECIPES_PAGE.read_text(encoding="utf-8").partition(FIELD_REFERENCE_MARKER)
    subsections = re.sub(r"^## ", "### ", generate_field_reference(), flags=re.MULTILINE)
    return f"{prose}{marker}\n{subsections}"


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_and_anchors_resolve(page):
    links = [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page)) if "://" not in link]
    assert [link for link in links if not is_link_valid(page, link)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page != CHANGELOG], ids=get_page_name)
def test_repository_paths_in_manual_exist(page):
    assert [path for path in list_repository_paths(page) if not path.exists()] == []


@pytest.mark.parametrize(
    "arguments", [arguments for page in PAGES for arguments in list_hdcn_commands(page)], ids=" ".join
)
def test_documented_command_parses_and_uses_current_field_names(arguments):
    args = build_parser().parse_args(arguments)
    settings = [*getattr(args, "set", []), *getattr(args, "vary", [])]
    assert [setting for setting in settings if setting.partition("=")[0] in RENAMED_RECIPE_FIELDS] == []


def test_commands_are_extracted_from_sh_blocks_only(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "hdcn prose\n```sh\nhdcn recipe > a.toml\nA=1 python3 -m hdcn score \\\n 'a b'  # comment\nmake data\n```\n"
        "```python\nhdcn .train()\n```\n"
    )
    assert list_hdcn_commands(page) == [["recipe"], ["score", "a b"]]


def test_field_reference_matches_recipe_schema():
    assert RECIPES_PAGE.read_text(encoding="utf-8") == generate_recipes_page(), "run `python tests/test_docs.py`"


@pytest.mark.parametrize(("old_name", "new_name"), RENAMED_RECIPE_FIELDS.items())
def test_changelog_lists_renamed_recipe_field(old_name, new_name):
    assert f"| `{old_name}` | `{new_name}` |" in CHANGELOG.read_text(encoding="utf-8")


if __name__ == "__main__":
    RECIPES_PAGE.write_text(generate_recipes_page(), encoding="utf-8")
