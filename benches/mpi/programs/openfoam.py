"""OpenFOAM's icoFoam drives the fluid in a square cavity by its lid, at a Reynolds number of 1,000.

Most of its time goes to conjugate gradients for the pressure, with an exchange and three sums in each iteration.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from . import require

# The cavity has this many cells on a side, which leaves each of two ranks 512, as at the limit of strong scaling.
SIDE = 32
STEP = 0.0025
END = 5
# The greatest Courant number at the end. This is what OpenFOAM 1912 finds in one process.
COURANT = 0.60275
TOLERANCE = 0.0002
HOME = "/usr/share/openfoam"

SCHEMES = """
ddtSchemes { default Euler; }
gradSchemes { default Gauss linear; }
divSchemes { default Gauss linear; }
laplacianSchemes { default Gauss linear orthogonal; }
interpolationSchemes { default linear; }
snGradSchemes { default orthogonal; }
"""

SOLUTION = """
solvers {
    "p.*" { solver PCG; preconditioner DIC; tolerance 1e-8; relTol 0; }
    U { solver smoothSolver; smoother symGaussSeidel; tolerance 1e-8; relTol 0; }
}
PISO { nCorrectors 2; nNonOrthogonalCorrectors 0; pRefCell 0; pRefValue 0; }
"""

MESH = f"""
vertices ((0 0 0) (0.1 0 0) (0.1 0.1 0) (0 0.1 0) (0 0 0.01) (0.1 0 0.01) (0.1 0.1 0.01) (0 0.1 0.01));
blocks (hex (0 1 2 3 4 5 6 7) ({SIDE} {SIDE} 1) simpleGrading (1 1 1));
boundary (
    lid {{ type wall; faces ((2 3 7 6)); }}
    walls {{ type wall; faces ((0 4 7 3) (1 2 6 5) (0 1 5 4)); }}
    sides {{ type empty; faces ((0 3 2 1) (4 5 6 7)); }}
);
"""

VELOCITY = """
dimensions [0 1 -1 0 0 0 0];
internalField uniform (0 0 0);
boundaryField { lid { type fixedValue; value uniform (1 0 0); } walls { type noSlip; } sides { type empty; } }
"""

PRESSURE = """
dimensions [0 2 -2 0 0 0 0];
internalField uniform 0;
boundaryField { "lid|walls" { type zeroGradient; } sides { type empty; } }
"""


def prepare(directory: Path, ranks: int) -> list[str]:
    files = {
        "system/controlDict": f"startFrom startTime; startTime 0; stopAt endTime; endTime {END}; deltaT {STEP};"
        f"writeControl runTime; writeInterval {END}; runTimeModifiable false;",
        "system/fvSchemes": SCHEMES,
        "system/fvSolution": SOLUTION,
        "system/blockMeshDict": MESH,
        "system/decomposeParDict": f"numberOfSubdomains {ranks}; method simple; coeffs {{ n (1 {ranks} 1); }}",
        "constant/transportProperties": "nu 0.0001;",
        "0/U": VELOCITY,
        "0/p": PRESSURE,
    }
    for name, text in files.items():
        path = directory / name
        kind = {"U": "volVectorField", "p": "volScalarField"}.get(path.name, "dictionary")
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"FoamFile {{ version 2.0; format ascii; class {kind}; object {path.name}; }}\n{text}\n")
    for tool in "blockMesh", "decomposePar":
        subprocess.run([tool], cwd=directory, env=os.environ | {"WM_PROJECT_DIR": HOME}, stdout=sys.stderr, check=True)
    return ["sh", "-c", f"WM_PROJECT_DIR={HOME} exec icoFoam -parallel >>flow.log"]


def check(directory: Path) -> list[str]:
    """The run must reach its end, and the flow must be the one that a single process finds."""
    log = (directory / "flow.log").read_text()
    require(f"\nTime = {END}\n" in log, "it did not reach its last step")
    courant = float(re.findall(r"^Courant Number .* max: (\S+)", log, re.MULTILINE)[-1])
    require(abs(courant - COURANT) < TOLERANCE, f"the greatest Courant number is {courant}, not {COURANT}")
    return []
