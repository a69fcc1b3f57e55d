import re
import runpy
from pathlib import Path

from nacc.onnx_import.translate import OPERATORS

ROOT = Path(__file__).parents[2]


def test_the_example_proves_one_radius_and_refutes_the_other(capsys):
    runpy.run_path(str(ROOT / "examples" / "bound_onnx_network.py"))
    verdicts = [line.partition(";")[0] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == ["radius 0.02: robust", "radius 0.2: not robust"]


def test_the_manual_lists_exactly_the_operators():
    text = (ROOT / "docs" / "onnx.md").read_text(encoding="utf-8")
    table = text.partition("| kind | operators |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(OPERATORS)
