"""The input and the verdict of the HPC Challenge benchmark, on four ranks."""

from harness import scratch

# HPCC reads the first words of each line, in this order.
INPUT = """\
title
subtitle
HPL.out output file
8 output device
1 problem sizes
1000 N
1 block sizes
80 NB
0 row-major mapping
1 grids
2 P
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


def prepare_hpcc():
    directory = scratch()
    (directory / "hpccinf.txt").write_text(INPUT)
    return directory


def check_hpcc(directory):
    report = (directory / "hpccoutf.txt").read_text()
    wanted = ["Success=1", "CommWorldProcs=4", "HPL_N=1000", "MPIRandomAccess_Errors=0"]
    missing = [line for line in wanted if line not in report.splitlines()]
    assert not missing and "FAILED" not in report, f"{missing} in {report[-4000:]}"
