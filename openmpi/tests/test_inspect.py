"""`shmfifo inspect`, given mpirun's process ID, names the ranks at fault."""

import contextlib
import json
import subprocess
import time
import unittest
from pathlib import Path

from harness import BUILD, MPIRUN, environment, execute, options

# Ranks name their calls after half of this, and so before they have waited long enough for a finding.
SOON = {"pml_shmfifo_stall_timeout": "200ms"}


def inspect(pid, *words):
    return execute([BUILD / "shmfifo", "inspect", pid, *words])


@contextlib.contextmanager
def stuck(transport, how, mca=None):
    """The process ID of the mpirun of a job that never ends."""
    # Its own timeout ends the job even if this process is killed.
    mpirun = [MPIRUN, "--timeout", 60, "--oversubscribe", "--bind-to", "none", "-n", 3]
    command = [str(word) for word in (*mpirun, *options(transport, mca), BUILD / "stuck", how)]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, env=environment(), **quiet) as process:
        try:
            yield process.pid
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def diagnosed(pid, fault, ranks):
    """The first snapshot that blames these ranks, or with None any, for the fault, and that finding."""
    deadline = time.monotonic() + 30
    while True:
        result = inspect(pid, "--json")
        snapshot = json.loads(result.out) if result.code == 0 else {"findings": []}
        for finding in snapshot["findings"]:
            if finding["fault"] == fault and ranks in (None, finding["ranks"]):
                return snapshot, finding
        assert time.monotonic() < deadline, result
        time.sleep(0.05)


class Inspect(unittest.TestCase):
    def test_a_cycle_over_the_pml_has_the_same_words_in_every_output(self):
        with stuck("pml", "cycle", SOON) as pid:
            _, finding = diagnosed(pid, "wait_cycle", [1, 2])
            call = "MPI_Test(a receive, source 2, tag 41, MPI_COMM_WORLD)"
            outputs = [inspect(pid, *words).out for words in ([], ["--dot"], ["--svg"], ["--json"])]
            for output in (finding["text"], *outputs):
                self.assertIn(call, output)
                self.assertIn("main at stuck.c:23", output)

    def test_a_flood_over_the_pml_is_a_mismatch_within_the_budget(self):
        with stuck("pml", "flood", {"pml_shmfifo_budget_policy": "error"}) as pid:
            snapshot, finding = diagnosed(pid, "tag_mismatch", [1])
            self.assertRegex(finding["text"], "tag 1 on MPI_COMM_WORLD, but waits for one with tag 2")
            layer = snapshot["ranks"][1]["messages"]
            self.assertLessEqual(layer["unexpected"]["most"], layer["budget"])

    def test_a_collective_shows_no_internal_tag_or_context(self):
        with stuck("pml", "barrier", SOON) as pid:
            diagnosed(pid, "wait_cycle", None)
            for words in ([], ["--dot"]):
                output = inspect(pid, *words).out
                self.assertIn("MPI_Barrier(MPI_COMM_WORLD)", output)
                self.assertNotRegex(output, r"42949|in context")

    def test_over_the_btl_a_rank_swells_and_its_receives_are_unavailable(self):
        with stuck("btl", "flood") as pid:
            snapshot, finding = diagnosed(pid, "unusual_memory", [1])
            self.assertIn("ob1", finding["text"])
            self.assertEqual([rank["messages"] for rank in snapshot["ranks"]], [None] * 3)
            self.assertIn("posted receives are unavailable", inspect(pid).out)

    def test_the_btls_two_files_show_as_one_job_and_share_one_pool(self):
        with stuck("btl", "cycle", {"btl_shmfifo_pool_size": "8M"}) as pid:
            snapshot, _ = diagnosed(pid, "standstill", None)
            links = Path(f"/proc/{snapshot['ranks'][0]['pid']}/fd").iterdir()
            sizes = {link.readlink(): link.stat().st_size for link in links if "shmfifo-btl" in link.readlink().name}
            self.assertEqual(len(sizes), 2, sizes)
            self.assertLess(sum(sizes.values()), 3 * (8.5 * 2**20), sizes)

    def test_over_the_btl_a_cycle_is_only_a_standstill(self):
        with stuck("btl", "cycle") as pid:
            _, finding = diagnosed(pid, "standstill", [0, 1, 2])
            self.assertIn("--mca pml shmfifo", finding["text"])
