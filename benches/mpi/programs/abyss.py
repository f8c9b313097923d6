"""ABySS assembles a genome. Its ranks share a hash table, which they reach through small messages and polling."""

import random
from pathlib import Path

from . import require

LENGTHS = (30000, 20000, 10000)


def chromosomes() -> list[str]:
    """Random, and the same every time."""
    generator = random.Random(1)
    return ["".join(generator.choices("ACGT", k=length)) for length in LENGTHS]


def other_strand(sequence: str) -> str:
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


def prepare(directory: Path, _ranks: int) -> list[str]:
    """The input is error-free reads of one strand, which cover it 20 times."""
    reads = [c[at : at + 100] for c in chromosomes() for at in range(0, len(c) - 99, 5)]
    random.Random(2).shuffle(reads)
    (directory / "reads.fa").write_text("".join(f">{n}\n{read}\n" for n, read in enumerate(reads)))
    return ["/usr/lib/abyss/ABYSS-P", "-k31", "-c2", "-e2", "-E0", "-o", "contigs.fa", "reads.fa"]


def contigs(directory: Path) -> list[str]:
    """The assembled sequences, in a form that does not depend on their order or their strand."""
    lines = (directory / "contigs.fa").read_text().splitlines()
    return sorted(min(line, other_strand(line)) for line in lines if not line.startswith(">"))


def check(directory: Path) -> list[str]:
    """Every contig must come from the genome, and together they must be nearly as long."""
    genome, found = " ".join(chromosomes()), contigs(directory)
    require(all(c in genome or other_strand(c) in genome for c in found), "a contig is not in the genome")
    share = sum(map(len, found)) / sum(LENGTHS)
    require(0.99 < share < 1.01, f"the contigs are {share:.1%} of the genome's length")
    return []
