"""PETSc cools a square plate by implicit steps, each of which is a solve by conjugate gradients.

An iteration exchanges rows of the grid with two neighbours, and takes three sums over all ranks.
"""

import math
from pathlib import Path

from . import require

# The grid has this many points on a side, which leaves each of two ranks 512, as at the limit of strong scaling.
SIDE = 32
# More ranks than CPUs take longer for each step.
STEPS_TIMES_RANKS = 16_000
# The conductivity times the time step, over the square of the spacing.
RATE = 50.0

# Each step renews the heat that was there at the start, so the plate tends to a known steady state.
SCRIPT = f"""\
import sys
from petsc4py import PETSc

matrix = PETSc.Mat().createAIJ({SIDE**2}, nnz=(5, 2))
for row in range(*matrix.getOwnershipRange()):
    y, x = divmod(row, {SIDE})
    matrix[row, row] = {1 + 4 * RATE}
    for near_y, near_x in (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1):
        if 0 <= near_y < {SIDE} and 0 <= near_x < {SIDE}:
            matrix[row, near_y * {SIDE} + near_x] = {-RATE}
matrix.assemble()
solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-10)
heat, before = matrix.createVecs()
for step in range(int(sys.argv[1])):
    heat.copy(before)
    before.shift(1.0)
    solver.solve(before, heat)
total = heat.sum()
if PETSc.COMM_WORLD.rank == 0:
    with open("total.txt", "w") as out:
        print(total, file=out)
"""


def prepare(directory: Path, ranks: int) -> list[str]:
    (directory / "plate.py").write_text(SCRIPT)
    # Debian keeps petsc4py with its PETSc, where Python does not look.
    packages = next(Path("/usr/lib/petscdir").glob("petsc3*/*-real/lib/python3/dist-packages"))
    return ["env", f"PYTHONPATH={packages}", "/usr/bin/python3", "plate.py", str(STEPS_TIMES_RANKS // ranks)]


def steady_heat() -> float:
    """The sum over the grid of the steady state, by its sine series."""
    angles = [math.pi * mode / (SIDE + 1) / 2 for mode in range(1, SIDE + 1, 2)]
    modes = [(2 / (SIDE + 1) / math.tan(angle) ** 2, 4 * RATE * math.sin(angle) ** 2) for angle in angles]
    return sum(weight * other / (decay + more) for weight, decay in modes for other, more in modes)


def check(directory: Path) -> list[str]:
    total = float((directory / "total.txt").read_text())
    require(abs(total / steady_heat() - 1) < 1e-8, f"the plate's heat is {total}, not {steady_heat()}")
    return []
