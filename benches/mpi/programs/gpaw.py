"""GPAW, a Python program, finds the electrons' ground state in a water molecule.

Each rank holds half of a grid in space. They exchange its faces for every derivative, and sum over it often.
"""

import re
from pathlib import Path

from . import require

# In eV. This is what GPAW 22.8 finds in one process, which sends no messages.
ENERGY = -15.247141
TOLERANCE = 0.001

MOLECULE = """\
3
Lattice="6.4 0 0 0 6.4 0 0 0 6.4" pbc="F F F"
O 3.2 3.200 3.498
H 3.2 3.963 2.902
H 3.2 2.437 2.902
"""


def prepare(directory: Path, _ranks: int) -> list[str]:
    (directory / "water.xyz").write_text(MOLECULE)
    return ["gpaw", "run", "--parameters", "mode=fd,h=0.2,txt=water.txt", "water.xyz"]


def check(directory: Path) -> list[str]:
    """Both ranks must have shared the grid, and the energy must be the one that a single process finds."""
    log = (directory / "water.txt").read_text()
    require("Total number of cores used: 2" in log, "the ranks did not work together")
    energies = [float(text) for text in re.findall(r"^Extrapolated: +(\S+)", log, re.MULTILINE)]
    require(len(energies) == 1 and abs(energies[0] - ENERGY) < TOLERANCE, f"the energy is {energies}, not {ENERGY}")
    return []
