"""Times each command as a whole process, with warm caches: `python benchmarks/commands.py`."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
COMMANDS = (
    "--help",
    "check boxed.nac",
    "check diabetes_net.nac",
    "compile diabetes_net.nac",
    "eval diabetes_net.nac",
    "analyze strict.nac",
    "solve boxed.nac",
    "solve diabetes_linear.nac",
    "solve diabetes_net.nac -o result.npz",
    "verify diabetes_net.nac result.npz",
    "show diabetes_net.nac result.npz W",
)


def timed(command: str, folder: str) -> tuple[float, str]:
    """The seconds that a command took, and what it printed. Only an error ends the benchmark."""
    words = [str(EXAMPLES / word) if word.endswith(".nac") else word for word in command.split()]
    began = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "nacc", *words], cwd=folder, capture_output=True, text=True
    )
    seconds = time.perf_counter() - began
    if process.returncode not in (0, 1):
        sys.exit(f"nacc {command} failed:\n{process.stderr}")
    return seconds, process.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="runs of each, after a first")
    parser.add_argument("--seeds", type=int, default=10, help="seeds of the network's fit")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(f"{'command':45} {'first':>8} {'median':>8}")
        for command in COMMANDS:
            first, *rest = (timed(command, folder)[0] for _ in range(1 + options.repeats))
            print(f"nacc {command:40} {first:7.2f}s {statistics.median(rest):7.2f}s", flush=True)

        print(
            f"\ndiabetes_net.nac\n{'seed':>4} {'process':>8} {'solve':>8} {'calls':>9}  f, status"
        )
        times = []
        for seed in range(options.seeds):
            seconds, text = timed(f"solve diabetes_net.nac --seed {seed} --json", folder)
            result = json.loads(text)
            times.append(seconds)
            print(
                f"{seed:4} {seconds:7.2f}s {result['seconds']:7.2f}s {result['nfev']:9,}  "
                f"{result['fun']:.5f}, {result['status']}",
                flush=True,
            )
        print(f"median {statistics.median(times):.2f} s, longest {max(times):.2f} s")


if __name__ == "__main__":
    main()
