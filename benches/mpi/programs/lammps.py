"""LAMMPS melts a crystal. At every step, its ranks exchange the atoms near their borders."""

from pathlib import Path

from . import require

# The crystal is a cube with this many cells on a side, and four atoms in a cell. That leaves each rank a few hundred
# atoms, as when a job is spread over as many cores as it can use.
CELLS = 6
STEPS = 5000
# The potential energy of an atom in the perfect crystal, whatever its size.
CRYSTAL_ENERGY = -6.77337

# The usual Lennard-Jones liquid.
INPUT = f"""\
units lj
lattice fcc 0.8442
region box block 0 {CELLS} 0 {CELLS} 0 {CELLS}
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
neighbor 0.3 bin
neigh_modify delay 0 every 1 check yes
fix motion all nve
thermo_style custom step atoms pe etotal
run {STEPS}
"""


def prepare(directory: Path, _ranks: int) -> list[str]:
    (directory / "melt.in").write_text(INPUT)
    return ["lmp", "-in", "melt.in", "-screen", "none"]


def check(directory: Path) -> list[str]:
    """The run must start from the known energy, lose no atom, and conserve the total energy."""
    rows = [line.split() for line in (directory / "log.lammps").read_text().splitlines()]
    head = rows.index(["Step", "Atoms", "PotEng", "TotEng"])
    _, _, potential, before = map(float, rows[head + 1])
    steps, atoms, _, after = map(float, rows[head + 2])
    require(abs(potential - CRYSTAL_ENERGY) < 1e-4, f"the crystal's energy is {potential}")
    require((steps, atoms) == (STEPS, 4 * CELLS**3), f"it ended at step {steps} with {atoms} atoms")
    require(abs(after / before - 1) < 0.005, f"the total energy went from {before} to {after}")
    return []
