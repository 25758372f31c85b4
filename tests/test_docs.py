"""Every spec, command and Python block in the manual runs, in order, in a folder of its own.

A block whose first line is a comment with a file name is saved under that name. Fragments are `text` blocks.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sadsl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sa|sh|python)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_page_runs(page, tmp_path, monkeypatch):
    for folder in ("specs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    python, commands = [], []
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.\w+)\n", text):
            Path(named[1]).write_text(text, "utf-8")
        if language == "sa":
            assert (sadsl.run(sadsl.parse(text), steps=10, seeds=2)["failed_at"] == -1).all(), text
        elif language == "sh":
            commands += [line for line in text.replace("\\\n", " ").splitlines() if line.strip()]
        elif not named:
            python.append(text)
    # Another process keeps the page's operators out of this one.
    Path("page.py").write_text("\n".join(python), "utf-8")
    for command in [*commands, "python page.py"]:
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
