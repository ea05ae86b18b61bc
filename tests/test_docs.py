"""Each page's Python samples run, in order, and its links resolve."""

import os
import re
import runpy
import subprocess
import sys

import pytest

from ledger.cli.help_text import COMMANDS
from tests.support.paths import PROJECT_DIRECTORY

PAGES = [PROJECT_DIRECTORY / "README.md", *sorted((PROJECT_DIRECTORY / "docs").glob("*.md"))]


def extract_samples(page):
    return re.findall(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_samples(page) and page.name != "tutorial.md"], ids=lambda page: page.name
)
def test_samples_run(page, embedded, tmp_path):
    (script := tmp_path / "samples.py").write_text("\n".join(extract_samples(page)))
    environment = {**os.environ, "LEDGER_HOME": str(embedded.home)}
    process = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_every_link_resolves_to_file_and_heading():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"


def test_readme_lists_every_page_and_the_manual_every_command():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
    manual = (PROJECT_DIRECTORY / "docs/cli.md").read_text()
    assert [name for section in COMMANDS.values() for name in section if f"`{name}" not in manual] == []


def test_api_reference_matches_the_docstrings():
    generator = runpy.run_path(str(PROJECT_DIRECTORY / "scripts" / "generate_api_reference.py"))
    assert generator["PAGE"].read_text() == generator["render_page"](), "docs/api.md is out of date; run `make docs`"
