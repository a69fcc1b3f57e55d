"""Prints the records as a Markdown table, a row at a time."""

import statistics

from benchmarks.kernels import hardware
from benchmarks.kernels.measure import AMORTISED_CALLS
from benchmarks.kernels.peers import PEERS
from benchmarks.kernels.workloads import SINGLE_OPERATIONS

LEGEND = f"""\
Times of calls are in microseconds, and first calls in seconds. A blank is over that peer's cap.
ratio: the fastest peer's time over nacc's. On scalar_gates, casadi-c is compared by its compile
  time plus {AMORTISED_CALLS:,} calls, marked *.
share: of the multiply-add peak or the read bandwidth, whichever binds: nacc's, then the peer's.
soft: softrelu's time over relu's.  1/2: one thread's time over two threads'.
cold, warm: source text to first gradient, by the state of the cache.  jax 1st: JAX's first call."""


def _number(value, scale=1.0):
    if value is None:
        return ""
    return f"{value * scale:,.0f}" if value * scale >= 100 else f"{value * scale:.3g}"


class Table:
    def __init__(self, peers):
        self.peers, self.records = peers, []
        self.widths = {"workload": 27, "variant": 8, "nacc": 9}
        self.widths |= {peer: max(len(peer), 9) for peer in peers}
        self.widths |= {
            "ratio": 6,
            "share": 16,
            "soft": 5,
            "1/2": 5,
            "cold": 7,
            "warm": 7,
            "jax 1st": 7,
        }

    def heading(self):
        peak = hardware.multiply_add_peak()
        lines = [f"{hardware.CORES} cores, {2 * peak / 1e9:.0f} GFLOP/s at peak.", LEGEND, ""]
        lines += [f"{name} runs on {PEERS[name].caps()}." for name in self.peers]
        rule = ["-" * width for width in self.widths.values()]
        return "\n".join([*lines, "", self._line(self.widths), self._line(rule)])

    def row(self, record):
        plain = [each["seconds"] for each in self.records if each["workload"] == record["workload"]]
        self.records.append(record)
        peers = record["peers"]
        times = [record["seconds"], *sorted(peer["seconds"] for peer in peers.values())[:1]]
        shares = " ".join(f"{record['limit_seconds'] / seconds:.0%}" for seconds in times)
        amortised = record["fastest_peer"] == "casadi-c" and record["amortised"]
        return self._line(
            [
                record["workload"],
                record["variant"],
                _number(record["seconds"], 1e6),
                *(_number(peers.get(name, {}).get("seconds"), 1e6) for name in self.peers),
                _number(record["ratio"]) + "*" * amortised,
                f"{record['limit']} {shares}",
                _number(record["seconds"] / plain[0] if plain else None),
                _number(record["one_thread"] / record["two_threads"]),
                _number(record["first_cold"]),
                _number(record["first_warm"]),
                _number(peers.get("jax", {}).get("first")),
            ]
        )

    def summary(self):
        compared = [record for record in self.records if record["ratio"]]
        if not compared:
            return "\nNo peer ran."
        worst = min(compared, key=lambda record: record["ratio"])
        mean = statistics.geometric_mean(record["ratio"] for record in compared)
        summary = (
            f"\nGeometric mean of the ratios: {mean:.2f}. The worst is {worst['ratio']:.2f}, on "
            f"{worst['workload']} ({worst['variant']}) against {worst['fastest_peer']}."
        )
        general = [each["ratio"] for each in compared if each["workload"] not in SINGLE_OPERATIONS]
        if 0 < len(general) < len(compared):
            summary += (
                "\nWithout sparse products, sorts, cumulative sums and the simulation: "
                f"{statistics.geometric_mean(general):.2f}."
            )
        return summary

    def _line(self, cells):
        pairs = zip(cells, self.widths.values(), strict=True)
        return "| " + " | ".join(cell.rjust(width) for cell, width in pairs) + " |"
