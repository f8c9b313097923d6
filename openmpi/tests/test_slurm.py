"""Jobs that srun starts, on the cluster of `.ci/slurm`."""

import re
import subprocess
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import BUILD, environment, execute, make, scratch
from stalls import warnings

PRESSURE = BUILD / "pressure"


def settings(**mca):
    mca = {"pml_shmfifo_enable": "on", "pml_shmfifo_report": 1, "mpi_yield_when_idle": 1} | mca
    return {f"OMPI_MCA_{name}": str(value) for name, value in mca.items()}


def running():
    return execute(["squeue", "--noheader", "--states=RUNNING,COMPLETING", "--format=%i"]).out.split()


def our_files():
    return list(Path("/dev/shm").glob("shmfifo*"))


def ranks_with_a_segment():
    """The cluster has a /proc of its own, so these are its processes."""
    return subprocess.run("grep -ls /dev/shm/shmfifo /proc/[0-9]*/maps", shell=True, capture_output=True, check=False).stdout.split()


class AnyPlugin:
    def srun(self, ranks, *words):
        return ["srun", f"--mpi={self.plugin}", "-n", ranks, *words]

    def run_job(self, ranks, *words, **mca):
        result = execute(self.srun(ranks, *words), env=settings(**mca))
        self.assertEqual((result.code, result.senders("pml"), warnings(result)), (0, set(range(ranks)), []), result)
        return result

    def await_that(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def tearDown(self):
        self.await_that(lambda: not running())
        self.assertEqual(our_files(), [])

    def test_mpis_rules_hold(self):
        for level in ("single", "multiple"):
            self.assertEqual(self.run_job(4, BUILD / "semantics", level).out, "passed\n")

    def test_a_flood_fits_in_a_memory_limit_that_kills_it_without_shmfifo(self):
        flood = ("--mem=200M", PRESSURE, "laggard", 100000)
        self.run_job(4, *flood)
        stock = execute(self.srun(4, "--kill-on-bad-exit", *flood), env=settings(pml_shmfifo_enable="off"))
        self.assertIn("Out Of Memory", stock.err)

    def test_two_jobs_share_the_node(self):
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(self.run_job, 3, PRESSURE, "laggard", 20000) for _ in range(2)]
            self.await_that(lambda: len(ranks_with_a_segment()) == 6)
            for job in jobs:
                self.assertIn("laggard ranks=3", job.result().out)

    def cancel(self, words, is_ready, *how):
        command = [str(word) for word in self.srun(3, *words)]
        with subprocess.Popen(command, env=environment() | settings(), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
            try:
                self.await_that(is_ready)
            finally:
                execute(["scancel", *how, *running()])
            self.assertNotEqual(job.wait(60), 0)

    def test_scancel_leaves_no_file(self):
        for how in ((), ("--signal=KILL",)):
            self.cancel((BUILD / "stuck", "flood"), lambda: len(ranks_with_a_segment()) == 3 and not our_files(), *how)
            self.tearDown()

    def test_scancel_leaves_no_file_while_ranks_wait_for_one_that_has_not_started(self):
        sign = scratch() / "late"
        late = f'[ $SLURM_PROCID != 2 ] || {{ sleep 2; touch {sign}; sleep 99; }}; exec "$0"'
        self.cancel(("sh", "-c", late, BUILD / "stuck"), sign.exists)

    def test_a_deadlock_and_a_hang_each_end_the_job_with_one_report(self):
        cases = {"deadlock": (2, BUILD / "mistakes", "single", "other_tag"), "no progress": (4, BUILD / "hangs", "absent")}
        for words, job in cases.items():
            result = execute(self.srun(*job), env=settings(pml_shmfifo_on_hang="abort", pml_shmfifo_hang_timeout=1))
            self.assertNotEqual(result.code, 0)
            self.assertEqual(len(re.findall(f"shmfifo: {words}", result.err)), 1, result)

    def test_a_bad_setting_gets_one_warning_and_the_job_goes_on(self):
        for mca in ({"pml_shmfifo_budget": "lots"}, {"pml_shmfifo_enable": "maybe"}):
            result = execute(self.srun(3, PRESSURE, "funnel", 1000), env=settings(**mca))
            self.assertEqual((result.code, len(warnings(result))), (0, 1), result)

    def test_it_installs_with_srun_as_the_launcher(self):
        (BUILD / "tried").unlink()
        result = make("install", f"PREFIX={scratch()}", f"LAUNCHER=srun --mpi={self.plugin} -N 1")
        self.assertEqual(result.returncode, 0, result.stderr)


class Pmix(AnyPlugin, unittest.TestCase):
    plugin = "pmix"

    def test_compare_runs_in_an_allocation(self):
        compare = (BUILD / "shmfifo", "compare", "--rounds", 1, "--launcher", "srun --mpi=pmix")
        result = execute(["salloc", "-N", 1, "-n", 2, *compare], cwd=scratch(), timeout=180)
        self.assertEqual(result.code, 0, result)
        self.assertRegex(result.out, r"(?s)latency 8 B.*allreduce.*on: +it ended by itself .* this report")


class Pmi2(AnyPlugin, unittest.TestCase):
    plugin = "pmi2"
