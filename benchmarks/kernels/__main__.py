"""Runs the kernel benchmark. It needs the `benchmark` extra, and a C compiler for two peers."""

import fnmatch
import json
from pathlib import Path

import click

from benchmarks.kernels.measure import WIDTHS, measure, warm_up
from benchmarks.kernels.peers import PEERS
from benchmarks.kernels.table import Table
from benchmarks.kernels.workloads import WORKLOADS


@click.command(epilog=f"\b\nWorkloads:\n{chr(10).join(WORKLOADS)}")
@click.option(
    "-w", "--workload", "patterns", multiple=True, help="A name, or a pattern such as 'network*'."
)
@click.option("-x", "--exclude", "excluded", multiple=True, help="A name or pattern to leave out.")
@click.option(
    "-p", "--peer", "peers", multiple=True, type=click.Choice([*PEERS, "none"]), default=list(PEERS)
)
@click.option(
    "-v",
    "--variant",
    "variants",
    multiple=True,
    type=click.Choice(list(WIDTHS)),
    default=list(WIDTHS),
)
@click.option("--budget", default=0.15, show_default=True, help="Seconds to spend on each figure.")
@click.option(
    "--json",
    "json_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the records here.",
)
@click.option("--resume", is_flag=True, help="Keep the rows that are in the --json file already.")
def main(patterns, excluded, peers, variants, budget, json_path, resume):
    """Times value and gradient in nacc and its peers. Each filter may be given several times."""
    names = [
        name
        for name in WORKLOADS
        if _matches(name, patterns or ["*"]) and not _matches(name, excluded)
    ]
    if not names:
        raise click.UsageError("No workload matches. --help lists them.")
    if resume and not json_path:
        raise click.UsageError("--resume needs --json.")
    kept = json.loads(json_path.read_text()) if resume and json_path.exists() else []
    peers = [peer for peer in PEERS if peer in peers]
    table = Table(peers)
    warm_up(peers)
    click.echo(table.heading())
    for record in kept:
        click.echo(table.row(record))
    for name in (name for name in names if all(record["workload"] != name for record in kept)):
        for record in measure(name, sorted(set(variants)), peers, budget):
            click.echo(table.row(record))
        if json_path:
            json_path.write_text(json.dumps(table.records, indent=1))
    click.echo(table.summary())


def _matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


if __name__ == "__main__":
    main()
