"""Runs `nacc prove`, as a whole process, on each instance of a benchmark of VNN-COMP.

    python -m benchmarks.proving FOLDER [--time-limit 30] [--every N] [--only PATTERN]
                                        [--peer COMMAND] [--published TABLE]

The folder has a table named *instances.csv. The pattern is a regular expression, to be found in
"NETWORK SPECIFICATION". A peer's command is timed on the same instances, with {network},
{specification} and {seconds} filled in, and its last word of output is its verdict. The published
table has rows of a network, a specification and a verdict, with the names of the folder's table.

The exit status is 1 if a verdict of nacc's is contradicted, or if nacc fails.
"""

import argparse
import csv
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from benchmarks.timing import timed

VERDICTS = {
    **dict.fromkeys(("proven", "holds", "unsat"), "proven"),
    **dict.fromkeys(("refuted", "violated", "sat"), "refuted"),
}
# A process that outlives its time limit by this many seconds is ended.
GRACE = 60
# Both sides keep their bytecode, as installed packages do.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}


def output_of(command, seconds):
    """What it printed. A peer may have workers, so it gets a process group of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=ENVIRONMENT, text=True, process_group=0, **pipes) as process:
        try:
            return process.communicate(timeout=seconds + GRACE)[0]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def run_nacc(files, seconds):
    command = [sys.executable, "-m", "nacc", "prove", *files, "--json", f"--time-limit={seconds}"]
    return json.loads(output_of(command, seconds) or "{}").get("status", "error")


def run_peer(command, files, seconds):
    fields = {"network": files[0], "specification": files[1], "seconds": seconds}
    words = output_of([word.format(**fields) for word in shlex.split(command)], seconds).split()
    return VERDICTS.get(words[-1].lower(), "unknown") if words else "error"


def answer(tool, files, seconds):
    try:
        return tool(files, seconds)
    except subprocess.TimeoutExpired:
        return "error"


def rows_of(path):
    with path.open(newline="") as table:
        return [row for row in csv.reader(table) if row]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time-limit", type=float, default=30)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--only", type=re.compile, default="")
    parser.add_argument("--peer")
    parser.add_argument("--published", type=Path)
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    folder, limit = arguments.folder, arguments.time_limit
    instances = [tuple(row[:2]) for row in rows_of(next(folder.glob("*instances.csv")))]
    instances = [each for each in instances if arguments.only.search(" ".join(each))]
    if not (instances := instances[:: arguments.every]):
        sys.exit("No instance matches.")
    table = rows_of(arguments.published) if arguments.published else []
    published = {tuple(row[:2]): VERDICTS.get(row[2].lower(), "unknown") for row in table}
    tools = {"nacc": run_nacc}
    if arguments.peer:
        tools["peer"] = partial(run_peer, arguments.peer)
    # A first run builds the compiled code, which later runs find on disk.
    for tool in tools.values():
        answer(tool, [folder / name for name in instances[0]], limit)
    counts, seconds, disputes, in_time = defaultdict(Counter), Counter(), 0, Counter()
    for instance in instances:
        verdicts, line = {}, [*instance]
        for name, tool in tools.items():
            files = [folder / each for each in instance]
            elapsed, verdicts[name] = timed(partial(answer, tool, files, limit))
            counts[name][verdicts[name]] += 1
            seconds[name] += elapsed
            in_time[name] += verdicts[name] in VERDICTS and elapsed <= limit
            line += [name, verdicts[name], f"{elapsed:.2f}"]
        if arguments.published:
            verdicts["published"] = published.get(instance, "absent")
            line += ["published", verdicts["published"]]
        is_disputed = verdicts["nacc"] in VERDICTS and {"proven", "refuted"} <= {*verdicts.values()}
        disputes += is_disputed
        print(*line, *["DISPUTED"] * is_disputed, flush=True)
    for name in tools:
        decided = f"{in_time[name]} of {len(instances)} decided within {limit:g} s"
        print(f"{name}: {decided}, {seconds[name]:.1f} s in all, {dict(counts[name])}")
    print(f"Disputed verdicts: {disputes}")
    sys.exit(bool(disputes or counts["nacc"]["error"]))


if __name__ == "__main__":
    main()
