"""What stock Open MPI finishes in silence, the site mode does too. Some of these need root."""

import unittest

from harness import BUILD, OMPI_INFO, execute, launch, launch_on_two_hosts
from stalls import IMPATIENT, warnings

PROGRAM = BUILD / "parity"
UCX = {"pml": "ucx,shmfifo", "pml_ucx_tls": "any", "pml_ucx_devices": "any", "btl": "self"}
OVER_UCX = ("-x", "UCX_TLS=sm,self")


def with_private(directory, command):
    """A prefix for a rank, which gives it an empty directory of its own and first runs a command."""
    script = f'mount -t tmpfs private {directory} && {command} && exec "$@"'
    return ("unshare", "--mount", "sh", "-c", script, "sh")


class Parity(unittest.TestCase):
    def figures(self, result, *cases):
        self.assertEqual((result.code, warnings(result)), (0, []), result)
        self.assertIn("shmfifo pml: rank 0", result.err)
        figures = dict(map(str.split, result.out.splitlines()))
        self.assertEqual(tuple(figures), cases, result)
        return [int(figure) for figure in figures.values()]

    def on_one_host(self, ranks, *cases, mca=None, before=()):
        return self.figures(launch("site", ranks, *before, PROGRAM, *cases, mca=IMPATIENT | (mca or {})), *cases)

    def on_two_hosts(self, each, *cases):
        return self.figures(launch_on_two_hosts("site", PROGRAM, *cases, each=each, mca=IMPATIENT), *cases)

    def test_senders_are_held_back_only_for_a_while_and_a_flood_stays_small(self):
        self.on_one_host(3, "busy_receiver", "in_turn")
        self.assertLess(self.on_one_host(2, "poll_flood")[0], 48)

    def test_one_call_does_all_that_it_can(self):
        self.assertEqual(self.on_one_host(2, "isend_then_away", "one_test")[1], 1)
        # Here ranks 0 and 1 share a host, and so use the BTL.
        self.assertEqual(self.on_two_hosts(2, "isend_then_away", "one_test", "leaders")[1], 1)
        self.on_two_hosts(1, "marker_stays", "late_receiver")

    def test_a_long_nonblocking_collective_needs_few_tests(self):
        self.assertLess(self.on_one_host(3, "tested_in_turn")[0], 20)

    def test_a_rank_with_a_window_does_not_sleep(self):
        self.assertLess(self.on_one_host(2, "serving")[0], 10)

    def test_what_the_host_would_buffer_is_buffered(self):
        self.on_one_host(2, "head_on", mca=UCX, before=OVER_UCX)

    def test_buffered_sends_statuses_communicators_and_leftovers_are_as_with_ob1(self):
        self.assertEqual(self.on_one_host(2, "truncated_count", "short_bsends", "retired_ids", "left_over")[0], 100)

    def test_listening_threads_are_no_deadlock_while_another_thread_is_away(self):
        self.on_one_host(3, "listeners")

    def test_a_job_that_may_use_a_device_is_left_to_a_host_that_would_find_its_buffers(self):
        # The ranks need these, and a directory that they share.
        keep = "mknod -m 666 /dev/null c 1 3 && mknod -m 666 /dev/urandom c 1 9 && mkdir /dev/shm && mount --bind /tmp /dev/shm"
        for node, host, is_ours in (("nvidia0", UCX, False), ("kfd", UCX, False), ("nvidiactl", UCX, True), ("nvidia0", {}, True)):
            with self.subTest(node=node, host=host):
                private = with_private("/dev", f"{keep} && touch /dev/{node}")
                result = launch("site", 2, *OVER_UCX, *private, PROGRAM, "left_over" if is_ours else "head_on", mca=host)
                self.assertEqual((result.code, "shmfifo" in result.err), (0, is_ours), result)

    def test_loans_end_at_the_limit_of_the_jobs_cgroup(self):
        limit = "mkdir /sys/fs/cgroup/memory && cd /sys/fs/cgroup && echo 20000000 | tee memory.max memory/memory.limit_in_bytes"
        private = with_private("/sys/fs/cgroup", f"{limit} >/dev/null")
        result = launch("site", 2, *private, BUILD / "pressure", "headon", 20000, mca=IMPATIENT)
        self.assertRegex(result.err, "shmfifo: deadlock(?s:.*)raise pml_shmfifo_loan_ceiling")

    def test_only_one_rank_gives_a_notice_under_a_launcher_with_no_pmix(self):
        for rank, notices in (("0", 1), ("1", 0)):
            for variable in ("PMI_RANK", "SLURM_PROCID"):
                result = execute([OMPI_INFO], env={"OMPI_MCA_pml_shmfifo_enable": "maybe", variable: rank})
                self.assertEqual(len(warnings(result)), notices, result)
