"""MPI's rules hold over both components."""

import unittest

from harness import BUILD, SERIES, launch, over_both, run, scratch, windows_by_messages
from stalls import QUICK


class Semantics(unittest.TestCase):
    def passes(self, component, ranks, *arguments, mca=None):
        result = run(component, ranks, BUILD / "semantics", *arguments, mca=mca)
        self.assertEqual(result.out, "passed\n")

    @over_both
    def test_two_ranks(self, component):
        self.passes(component, 2, "single")

    @over_both
    def test_more_ranks_than_cpus(self, component):
        self.passes(component, 12, "single")

    @over_both
    def test_threads(self, component):
        for ranks in (2, 4):
            self.passes(component, ranks, "multiple")

    @over_both
    def test_the_smallest_segment(self, component):
        sizes = {"free_list_limit": 2, "fragment_size": "1k", "pool_size": "2k"}
        mca = {f"{component}_shmfifo_{name}": value for name, value in sizes.items()}
        self.passes(component, 4, "single", mca=mca)

    @over_both
    def test_windows_by_messages(self, component):
        self.passes(component, 4, "single", "windows", mca=windows_by_messages(component))

    @over_both
    def test_windows_by_vader_with_and_without_threads(self, component):
        mca = {"btl": "self,shmfifo,vader" if component == "btl" else "self,vader"}
        for level in ("single", "multiple"):
            self.passes(component, 4, level, "windows", mca=mca)

    @over_both
    def test_buffered_sends_end_while_the_receiver_is_away(self, component):
        for size in (0, 4, 1000, 20000):
            with self.subTest(size=size):
                result = run(component, 2, BUILD / "buffered", scratch() / "sent", size, 3000, 10)
                self.assertEqual(result.out, "ended early\n")

    def test_the_btl_buffers_no_more_than_was_attached(self):
        result = run("btl", 2, BUILD / "buffered", scratch() / "sent", 1000, 10, 1)
        self.assertEqual(result.out, "waited\n")

    def test_the_btl_leaves_spawned_processes_to_tcp(self):
        result = run("btl", 2, BUILD / "spawn", mca={"btl": "self,shmfifo,tcp"})
        self.assertEqual(result.out, "4 processes\n")
        self.assertEqual(result.err.count("among 2 local ranks"), 4, result)

    def test_spawning_with_no_way_to_the_children_ends_the_job_and_says_why(self):
        reasons = {"btl": "unable to reach each other", "pml": "cannot reach a process of another"}
        for component, reason in reasons.items():
            with self.subTest(component):
                mca = {"pml": "shmfifo"} if component == "pml" else {}
                # Open MPI 5 says that no BTL reaches them, and then hangs.
                until = reason if component == "btl" and SERIES != "4.1" else None
                result = launch(component, 2, BUILD / "spawn", mca=QUICK | mca, until=until)
                self.assertTrue(result.code != 0 or result.stopped, result)
                self.assertIn(reason, result.err)

    def test_the_pml_cancels_a_send_that_nobody_receives(self):
        result = run("pml", 2, BUILD / "misuse", "cancel-send")
        self.assertEqual(result.out, "cancelled 1\n" * 2)

    @over_both
    def test_unfinished_requests_do_not_hold_up_the_end(self, component):
        run(component, 2, BUILD / "misuse", "leftovers")

    @over_both
    def test_a_message_does_not_outlive_its_communicator(self, component):
        self.assertEqual(run(component, 2, BUILD / "misuse", "freed-communicator").out, "got 2\n")

    def test_a_thread_can_send_over_the_btl_while_another_is_in_a_callback(self):
        result = run("btl", 2, BUILD / "callback", mca={"coll_adapt_priority": 100}, timeout=20)
        self.assertEqual(result.out, "passed\n")

    def test_a_callback_does_not_hold_up_another_threads_request_over_the_pml(self):
        result = run("pml", 2, BUILD / "callback", "behind", mca={"coll_adapt_priority": 100}, timeout=20)
        self.assertEqual(result.out, "passed\n")

    def test_the_btl_drops_what_is_sent_to_a_rank_that_has_finalized(self):
        result = launch("btl", 2, BUILD / "misuse", "unreceived", mca={"async_mpi_finalize": 1})
        self.assertEqual((result.code, result.senders("btl")), (0, {0}), result)

    def test_the_btl_delivers_a_completed_send_before_it_finalizes(self):
        sizes = {"free_list_limit": 1, "fragment_size": "1k", "pool_size": "1k"}
        mca = {f"btl_shmfifo_{name}": value for name, value in sizes.items()}
        result = launch("btl", 3, BUILD / "misuse", "last-words", mca=mca | {"async_mpi_finalize": 1})
        self.assertEqual((result.code, result.senders("btl")), (0, {0}), result)

    def test_a_rank_that_waits_in_the_pml_sleeps(self):
        cpu_seconds = float(run("pml", 2, BUILD / "misuse", "late").out)
        self.assertLess(cpu_seconds, 0.1)

    def test_the_pml_reports_a_deadlock_in_any_kind_of_wait(self):
        for name in ("recv", "wait", "barrier"):
            with self.subTest(name):
                result = launch("pml", 2, BUILD / "misuse", name, timeout=20)
                self.assertNotEqual(result.code, 0)
                self.assertRegex(result.err, r"(?s)shmfifo: deadlock.*tag 41")
