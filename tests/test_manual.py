"""Runs the code blocks of the manual, page by page, in a copy of the examples."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import onnx
import pytest

import nacc
from nacc.cli import run

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "examples/**/*.md")
    for path in ROOT.glob(pattern)
)
# These lines set up a clone, which the tests are already in, or start a benchmark or a fuzzer.
LEFT_OUT = re.compile(
    r"^((make|git|cd|source|pip|\.venv/bin/pip) |python -m (benchmarks|tests\.fuzz)\.).*$",
    re.MULTILINE,
)


def read_blocks(page):
    """Each block's language and text. A plain block is a .nac file if it has an `output` line."""
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = []
    for _, label, block in re.findall(
        r"^( *)```(.*?)\n(.*?)^\1```$", text, re.MULTILINE | re.DOTALL
    ):
        block = textwrap.dedent(block)
        plain = "nac" if re.search(r"^output ", block, re.MULTILINE) else "text"
        blocks.append((plain if label in ("", "text") else label, block))
    return blocks


def pages_with(*languages):
    return [page for page in PAGES if dict(read_blocks(page)).keys() & set(languages)]


def run_shell(block):
    """Lines that begin with nacc run in this process, to spare its start-up."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    parts = re.split(r"^(?:\.venv/bin/)?nacc (.*)$", LEFT_OUT.sub("", block), flags=re.MULTILINE)
    for number, part in enumerate(parts):
        if number % 2:
            assert run(shlex.split(part, comments=True)) == 0, part
        elif part.strip():
            subprocess.run(["sh", "-ec", part], check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize("page", pages_with("sh", "python"))
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, block in read_blocks(page):
        if language == "sh":
            run_shell(block)
        elif language == "python":
            exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize("page", pages_with("nac"))
def test_the_circuits_on_a_page_are_certified(page, tmp_path):
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "data")
    network = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        magnitude (float[1, 5] x) => (float[1, 5] y) { y = Abs(x) }""")
    onnx.save(network, tmp_path / "net.onnx")
    for language, block in read_blocks(page):
        if language == "nac":
            assert nacc.parse(block, directory=tmp_path).solve().certified, block


@pytest.mark.parametrize("page", PAGES)
def test_no_code_escapes_the_tests_by_its_label(page):
    for language, block in read_blocks(page):
        assert language in ("sh", "python", "nac", "text")
        if language == "text":
            assert not re.search(
                r"^(\$|nacc|python|import) ", LEFT_OUT.sub("", block), re.MULTILINE
            ), block


@pytest.mark.parametrize("page", PAGES)
def test_the_links_on_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", (ROOT / page).read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", prose)
    assert [each for each in targets if not ((ROOT / page).parent / each).exists()] == []
