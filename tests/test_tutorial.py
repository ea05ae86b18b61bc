"""Follows the tutorial: saves its files, runs its commands, and compares their output with the page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import ledger
from tests.support.paths import PROJECT_DIRECTORY

PAGE = PROJECT_DIRECTORY / "docs" / "tutorial.md"
CODE_BLOCK = re.compile(
    r"(?:Save this as `(\S+)`:\n\n|(<!-- not run -->\n))?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE
)


def run_command(command, directory):
    """Run one line, with the placeholders that a reader would fill in."""
    if re.search(r"\b(ID|ROOT_KEY)\b", command):
        with ledger.connect(directory) as client:
            proposal, *_ = client.timeline(task="refund/20", kinds=["proposal"])
            command = re.sub(r"\bID\b", proposal.row()["id"], command).replace("ROOT_KEY", client.root_key)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(command, shell=True, cwd=directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, (command, process.stdout, process.stderr)
    return process.stdout


def test_tutorial_gives_the_output_that_it_shows(tmp_path):
    compared_count = 0
    for file_name, is_skipped, language, text in CODE_BLOCK.findall(PAGE.read_text()):
        if file_name:
            (tmp_path / file_name).write_text(text)
        elif language == "sh" and not is_skipped:
            for command in text.splitlines():
                run_command(command, tmp_path)
        elif language == "console":
            for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                pattern = ".*".join(map(re.escape, expected.strip().split("...")))
                output = run_command(command, tmp_path).strip()
                assert re.fullmatch(pattern, output, re.DOTALL), (command, output)
                compared_count += 1
    assert compared_count > 10
