"""The HPC Challenge benchmark: Linpack, a transpose, an FFT, random updates and rings of messages."""

from pathlib import Path

from . import require

# The order of Linpack's matrix, from which HPCC works out the size of its other tests.
ORDER = 1500
# The rows that `program` prints besides the time: each one's name, its key in the report, and its unit.
FIGURES = [
    ("random-access", "MPIRandomAccess_GUPs", "GUP/s"),
    ("ring-latency", "RandomlyOrderedRingLatency_usec", "us"),
    ("ring-bandwidth", "RandomlyOrderedRingBandwidth_GBytes", "GB/s"),
]

# HPCC reads the first words of each line, in this order.
INPUT = """\
title
subtitle
HPL.out output file
8 output device
1 problem sizes
{order} N
1 block sizes
80 NB
0 row-major mapping
1 grids
{rows} P
2 Q
16.0 threshold
1 panel factorizations
2 right-looking
1 stopping criteria
4 NBMIN
1 panel counts
2 NDIV
1 recursive factorizations
1 Crout
1 broadcasts
1 modified ring
1 look-ahead depths
1 depth
2 mixed swapping
64 swapping threshold
0 L1 transposed
0 U transposed
1 equilibration
8 alignment
separator
0 further sizes for PTRANS
0 N
0 further block sizes for PTRANS
0 NB
"""


def prepare(directory: Path, ranks: int = 2, order: int = ORDER) -> list[str]:
    """The ranks form a grid of two columns, so their number must be even."""
    (directory / "hpccinf.txt").write_text(INPUT.format(order=order, rows=ranks // 2))
    return ["hpcc"]


def check(directory: Path, ranks: int = 2, order: int = ORDER) -> list[str]:
    """HPCC verifies each of its tests, and says so in its report."""
    report = (directory / "hpccoutf.txt").read_text()
    summary = dict(line.split("=", 1) for line in report.splitlines() if "=" in line)
    wanted = {"Success": 1, "CommWorldProcs": ranks, "HPL_N": order, "MPIRandomAccess_Errors": 0}
    for key, value in wanted.items():
        require(summary.get(key) == str(value), f"{key} is not {value} in {report[-4000:]}")
    require("FAILED" not in report, f"a test failed in {report[-4000:]}")
    return [f"{name} {summary[key]} {unit}" for name, key, unit in FIGURES]
