"""Debian's binaries run as they are."""

import random
import unittest

from harness import over_both, run, scratch
from hpcc import check_hpcc, prepare_hpcc

ABYSS = "/usr/lib/abyss/ABYSS-P"


def write_reads(path):
    """Error-free reads of one strand of three random chromosomes, which it returns."""
    generator = random.Random(1)
    chromosomes = ["".join(generator.choices("ACGT", k=n)) for n in (30000, 20000, 10000)]
    reads = [c[at : at + 100] for c in chromosomes for at in range(0, len(c) - 99, 5)]
    generator.shuffle(reads)
    path.write_text("".join(f">{n}\n{read}\n" for n, read in enumerate(reads)))
    return chromosomes


def either_strand(sequence):
    return min(sequence, sequence[::-1].translate(str.maketrans("ACGT", "TGCA")))


def assemble(transport, reads):
    directory = scratch()
    arguments = ["-k31", "-c2", "-e2", "-E0", "-o", "contigs.fa", reads]
    run(transport, 4, ABYSS, *arguments, cwd=directory, timeout=120)
    lines = (directory / "contigs.fa").read_text().splitlines()
    return sorted(either_strand(line) for line in lines if not line.startswith(">"))


class Applications(unittest.TestCase):
    @over_both
    def test_netpipe_finds_every_byte_intact(self, component):
        # Plain, with receives posted ahead, and synchronous.
        for mode in ([], ["-a"], ["-S"]):
            arguments = ["-i", "-n", 20, "-u", 8 << 20, *mode]
            result = run(component, 2, "NPopenmpi", *arguments, cwd=scratch())
            output = result.out + result.err
            self.assertGreater(output.count("Integrity check passed"), 35, result)
            self.assertNotIn("failed", output)

    @over_both
    def test_hpcc_succeeds(self, component):
        directory = prepare_hpcc()
        run(component, 4, "hpcc", cwd=directory, timeout=300)
        check_hpcc(directory)

    def test_abyss_assembles_the_same_contigs_as_over_vader(self):
        reads = scratch() / "reads.fa"
        chromosomes = write_reads(reads)
        expected = assemble("vader", reads)
        self.assertGreater(sum(map(len, expected)), 0.99 * sum(map(len, chromosomes)))
        for component in ("btl", "pml"):
            with self.subTest(component):
                self.assertTrue(assemble(component, reads) == expected, "the contigs differ")
