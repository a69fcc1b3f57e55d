"""Each file in errors/ is wrong in one way, and the text beside it is what the user must see."""

from pathlib import Path

import pytest

from nacc.errors import NaccError, current_place
from nacc.language import load_program

ERRORS = Path(__file__).with_name("errors")


@pytest.mark.parametrize("name", sorted(path.stem for path in ERRORS.glob("*.nac")))
def test_diagnostic(name, monkeypatch):
    monkeypatch.chdir(ERRORS)
    with pytest.raises(NaccError) as caught:
        load_program(f"{name}.nac")
    assert f"{caught.value}\n" == Path(f"{name}.txt").read_text(encoding="utf-8")
    assert current_place.get() is None
