"""The HPC Challenge benchmark, on four ranks."""

from harness import scratch
from programs import hpcc

RANKS = 4
ORDER = 1000


def prepare_hpcc():
    directory = scratch()
    hpcc.prepare(directory, RANKS, ORDER)
    return directory


def check_hpcc(directory):
    hpcc.check(directory, RANKS, ORDER)
