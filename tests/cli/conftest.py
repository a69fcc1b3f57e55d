import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from nacc.cli import run

EXAMPLES = Path(__file__).parents[2] / "examples"


def refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=refuse)


@pytest.fixture
def nacc(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a copy of the examples."""
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def command(line):
        return Outcome(run(line.split()), *capsys.readouterr())

    return command
