"""Installs nacc into a new environment, and uses it from outside the checkout.

`make test-install` runs this. It needs git and a package index, so its name keeps it from `pytest`.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from typing import NamedTuple

import onnx
import pytest

ROOT = Path(__file__).parents[2]


def run(*command, status=0, **options):
    finished = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished


class Installation(NamedTuple):
    environment: Path
    folder: Path

    def run(self, program, *arguments, status=0):
        # PYTHONPATH could lend the checkout, and a hook's GIT_DIR would misdirect pip's clone.
        variables = without(("PYTHON", "GIT_")) | {
            "NACC_CACHE_DIR": str(self.environment / "cache"),
        }
        command = [self.environment / "bin" / program, *arguments]
        return run(*command, status=status, cwd=self.folder, env=variables)


def without(prefixes):
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that git would commit, in a repository of their own.

    The checkout's HEAD would lack uncommitted changes, and may be shallow or detached.
    """
    path = tmp_path_factory.mktemp("repository")
    author = ["-c", "user.name=nacc", "-c", "user.email=nacc@example.invalid"]
    variables = without("GIT_") | {"GIT_CONFIG_GLOBAL": os.devnull}
    for arguments in (
        ["init"],
        [f"--work-tree={ROOT}", "add", "--all"],
        [*author, "commit", "--message", "Snapshot"],
        ["reset", "--hard"],
    ):
        run("git", *arguments, cwd=path, env=variables)
    return path


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def installed(tmp_path_factory, repository):
    """pip builds a wheel from the clone, so this covers a wheel's install too."""
    environment, folder = map(tmp_path_factory.mktemp, ("environment", "work"))
    assert not folder.is_relative_to(ROOT)
    shutil.copy(ROOT / "examples" / "diabetes_linear.nac", folder / "fit.nac")
    shutil.copytree(ROOT / "examples" / "data", folder / "data")
    run(sys.executable, "-m", "venv", environment)
    installation = Installation(environment, folder)
    # Compiling every module of every dependency would be most of the install.
    installation.run("pip", "install", "--no-compile", f"git+{repository.as_uri()}")
    yield installation
    # Each holds hundreds of megabytes, and pytest keeps the folders of its last three runs.
    shutil.rmtree(environment)


def test_the_wheel_holds_the_grammar_and_type_information_and_only_nacc(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {"nacc/py.typed", "nacc/grammar/nac.lark"} <= names
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"nacc"}


def test_nacc_is_imported_from_the_environment(installed):
    path = Path(installed.run("python", "-c", "import nacc; print(nacc.__file__)").stdout.strip())
    assert path.is_relative_to(installed.environment)
    assert path.with_name("py.typed").is_file()


def test_an_example_is_certified_verified_and_reported(installed):
    solving = ["solve", "fit.nac", "-o", "fit.npz", "--html", "fit.html", "--json"]
    result = json.loads(installed.run("nacc", *solving).stdout)
    assert result["status"] == "certified"
    assert result["fun"] == pytest.approx(0.5589388, abs=1e-6)

    verdict = json.loads(installed.run("nacc", "verify", "fit.nac", "fit.npz", "--json").stdout)
    assert verdict["valid"] is True

    page = (installed.folder / "fit.html").read_text(encoding="utf-8")
    assert '<span class="badge good">certified</span>' in page
    assert "<svg" in page


def test_a_missing_extra_names_the_command_that_installs_it(installed):
    network = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        magnitude (float[1] x) => (float[1] y) { y = Abs(x) }""")
    onnx.save(network, installed.folder / "net.onnx")
    (installed.folder / "net.nac").write_text('input x[1] = -3\noutput onnx("net.onnx", x)[0]\n')

    message = " ".join(installed.run("nacc", "eval", "net.nac", status=2).stderr.split())
    assert "Traceback" not in message
    advised = re.search(r"""pip install ("[^"]+"|'[^']+'|\w+)""", message)
    assert advised, message
    (requirement,) = shlex.split(advised[1])
    # nacc is on no index, so its name there would be somebody else's package.
    assert not requirement.lower().startswith("nacc")

    installed.run("pip", "install", "--no-compile", requirement)
    assert json.loads(installed.run("nacc", "eval", "net.nac", "--json").stdout)["value"] == 3


def test_a_scheduler_without_its_extra_names_what_to_install(installed):
    command = ["solve", "fit.nac", "--scheduler", "tcp://127.0.0.1:1"]
    message = " ".join(installed.run("nacc", *command, status=2).stderr.split())
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert f'pip install "{extras["dask"][0]}"' in message
