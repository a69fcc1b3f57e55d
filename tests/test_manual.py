"""Runs the `sh` and `python` blocks of the manual, page by page, in a copy of the examples."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nacc.cli import run

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/tutorial.md", "docs/command-line.md", "docs/api.md", "docs/rules.md"]
# These lines set up a clone, which the tests are already running in.
SETTING_UP = re.compile(r"^(make|git|cd|source|pip|\.venv/bin/pip) .*$", re.MULTILINE)


def run_shell(block):
    """Lines that begin with nacc run in this process, to spare its start-up."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    parts = re.split(r"^(?:\.venv/bin/)?nacc (.*)$", SETTING_UP.sub("", block), flags=re.MULTILINE)
    for number, part in enumerate(parts):
        if number % 2:
            assert run(shlex.split(part, comments=True)) == 0, part
        elif part.strip():
            subprocess.run(["sh", "-ec", part], check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize("page", PAGES)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text()
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert blocks
    namespace = {}
    for language, block in blocks:
        if language == "sh":
            run_shell(block)
        else:
            exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize(
    "page", ["README.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
)
def test_the_links_on_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", (ROOT / page).read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", prose)
    assert [each for each in targets if not ((ROOT / page).parent / each).exists()] == []
