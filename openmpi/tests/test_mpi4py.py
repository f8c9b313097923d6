"""mpi4py's own tests. They and the package come from PyPI, into the build directory."""

import re
import subprocess
import sys
import tarfile
import unittest

from harness import BUILD, IS_SITE, ROOT, SERIES, launch, over_both, run, scratch
from stalls import IMPATIENT, WARNING, assert_warned, loans

VERSION = "4.1.2"
HOME = BUILD.parent / "mpi4py"
PYTHON = HOME / "venv/bin/python"
SOURCE = HOME / f"mpi4py-{VERSION}"
LINKED = subprocess.check_output(["ldd", BUILD / "pressure"], text=True)
LIBRARY = {"MPI4PY_LIBMPI": re.search(r"=> (\S*/libmpi\.so\S*)", LINKED)[1]}
UNSAFE = [PYTHON, ROOT / "tests/unsafe.py"]

MESSAGES = "test_p2p|test_cco"
# Open MPI's launcher often hangs in these, over any transport.
OTHER_JOBS = "test_spawn"
# These make communicators as sessions do, which the PML alone refuses.
FROM_GROUPS = "test_comm_inter.TestIntercommCreateFromGroups"


def fetch():
    def pip(*arguments):
        subprocess.run([PYTHON, "-m", "pip", "--quiet", *arguments], check=True)

    subprocess.run([sys.executable, "-m", "venv", HOME / "venv"], check=True)
    pip("install", "--only-binary", ":all:", "numpy", f"mpi4py=={VERSION}")
    pip("download", "--no-deps", "--no-binary", "mpi4py", "--dest", HOME, f"mpi4py=={VERSION}")
    with tarfile.open(f"{SOURCE}.tar.gz") as archive:
        archive.extractall(HOME)


class Mpi4py(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        if not SOURCE.exists():
            fetch()

    def passes(self, component, ranks, *arguments, mca=None):
        """Returns how many tests each rank ran, and how many of them mpi4py skipped."""
        program = [PYTHON, SOURCE / "test/main.py", *arguments]
        result = run(component, ranks, *program, mca=mca, env=LIBRARY, cwd=scratch(), timeout=600)
        counts = set(re.findall(r"Ran (\d+) tests", result.err))
        skips = re.findall(r"OK \(skipped=(\d+)\)", result.err)
        self.assertEqual(len(counts), 1, result)
        return int(counts.pop()), max(map(int, skips), default=0)

    @over_both
    def test_messages_on_two_ranks(self, component):
        self.assertEqual(self.passes(component, 2, "-i", MESSAGES), (703, 172 if SERIES == "4.1" else 0))

    @over_both
    def test_messages_on_three_ranks(self, component):
        self.assertEqual(self.passes(component, 3, "-i", MESSAGES)[0], 703)

    def test_messages_when_the_pml_may_block(self):
        self.assertEqual(self.passes("pml", 3, "--no-threads", "-i", MESSAGES)[0], 703)

    @over_both
    def test_the_rest(self, component):
        mca = {} if IS_SITE else {"btl": "self,shmfifo,vader" if component == "btl" else "self,vader"}
        arguments = ["-e", f"{MESSAGES}|{OTHER_JOBS}"]
        if component == "pml" and not IS_SITE and SERIES != "4.1":
            self.assert_groups_are_refused()
            arguments += ["-x", FROM_GROUPS]
        ran, _ = self.passes(component, 2, *arguments, mca=mca)
        self.assertGreater(ran, 1000)

    def assert_groups_are_refused(self):
        result = launch("pml", 2, PYTHON, SOURCE / "test/main.py", "-k", FROM_GROUPS, env=LIBRARY, cwd=scratch())
        self.assertIn("FAILED (errors=2)", result.err, result)
        self.assertIn("MPI_ERR_UNSUPPORTED_OPERATION", result.err, result)
        self.assertIn("shmfifo - does not support MPI sessions", result.err, result)

    def test_futures_spawns_workers_in_the_site_mode(self):
        result = launch("site", 1, PYTHON, ROOT / "tests/pool.py", env=LIBRARY)
        self.assertEqual((result.code, result.out), (0, f"{sum(n * n for n in range(1000))}\n"), result)
        self.assertEqual(result.err.count("shmfifo pml: rank"), 3, result)

    def test_sending_6_mb_before_a_barrier_finishes_on_a_loan(self):
        result = run("pml", 2, *UNSAFE, "send_first", env=LIBRARY)
        self.assertEqual(result.out, "received 60000\n")
        self.assertGreater(max(loans(result)), 0, result)

    def test_two_ranks_that_both_receive_are_warned(self):
        job = launch("pml", 2, *UNSAFE, "both_receive", mca=IMPATIENT, env=LIBRARY, until=WARNING)
        assert_warned(job)
        self.assertIn("rank 1  MPI_Mprobe(source 0, MPI_ANY_TAG, MPI_COMM_WORLD)", job.err)
