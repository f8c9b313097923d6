"""Over the PML, what finishes with buffering finishes, waits are cheap, and stuck jobs say so.

SHMFIFO_TEST_SEEDS=N runs N random programs for each thread level and number of ranks.
"""

import os
import re
import unittest

from harness import BUILD, launch, run, scratch, windows_by_messages
from stalls import IMPATIENT, NO_PROGRESS, WARNING, assert_warned, loans

WAITING = BUILD / "waiting"
ONE_CALLER = ("single", "funneled", "serialized")
LEVELS = (*ONE_CALLER, "multiple")
BUDGET = 64 << 10
SMALL = {"pml_shmfifo_budget": BUDGET}
SEEDS = int(os.environ.get("SHMFIFO_TEST_SEEDS", "6"))
# The values of `enum call` in waiting/cases.h.
CALLS = range(8)


def finishes(level, *cases, ranks=2, mca=None):
    """Runs the cases in one job, all of which must end. Returns its result."""
    result = run("pml", ranks, WAITING, level, *cases, mca=mca, cwd=scratch(), timeout=30)
    assert tuple(figures(result)) == cases, result
    return result


def figures(result):
    return {case: float(figure) for case, figure in map(str.split, result.out.splitlines())}


def at(*levels):
    """Runs a test once for each thread level."""

    def decorate(test):
        def each(self):
            for level in levels:
                with self.subTest(level):
                    test(self, level)

        return each

    return decorate


class Buffering(unittest.TestCase):
    def finish_on_loans(self, level, *cases):
        result = finishes(level, *cases, mca=SMALL)
        self.assertGreater(max(loans(result)), 0, result)

    @at(*LEVELS)
    def test_sends_before_a_barrier_finish(self, level):
        self.finish_on_loans(level, "send_first")

    @at(*LEVELS)
    def test_they_finish_with_a_window_or_a_file_open(self, level):
        self.finish_on_loans(level, "send_first_with_window", "send_first_with_file")

    @at(*LEVELS)
    def test_they_finish_when_the_senders_poll(self, level):
        self.finish_on_loans(level, "send_first_polling")

    @at(*LEVELS)
    def test_they_finish_when_the_receiver_is_in_ibarrier_comm_dup_or_a_fence(self, level):
        self.finish_on_loans(level, "send_first_to_ibarrier", "send_first_to_comm_dup", "send_first_to_fence")

    @at(*LEVELS)
    def test_they_finish_when_the_receiver_probes_for_a_later_tag(self, level):
        self.finish_on_loans(level, "send_first_to_iprobe")

    @at(*LEVELS)
    def test_they_finish_when_the_receiver_claims_them_all_first(self, level):
        self.finish_on_loans(level, "send_first_to_improbe")

    @at(*LEVELS)
    def test_a_flood_earns_no_loan_while_a_third_rank_computes(self, level):
        cases = ["flood_blocked", "flood_wildcard", "flood_testing", "flood_probing"]
        cases += ["flood_threads"] if level == "multiple" else []
        result = finishes(level, *cases, ranks=3, mca=SMALL | IMPATIENT | {"pml_shmfifo_budget_policy": "grow"})
        self.assertEqual(loans(result), [0, 0, 0], result)
        kept = int(re.search(r"rank 0 sent .* kept at most (\d+)", result.err)[1])
        self.assertTrue(BUDGET // 8 < kept <= BUDGET, result)


class Progress(unittest.TestCase):
    @at(*LEVELS)
    def test_comm_idup_goes_on_behind_a_blocking_receive(self, level):
        finishes(level, "idup_then_block")

    @at(*ONE_CALLER)
    def test_making_a_communicator_alone_is_no_wait_for_a_collective(self, level):
        finishes(level, "dup_alone_during_ibarrier")

    @at(*LEVELS)
    def test_one_sided_calls_end_while_their_target_is_in_a_receive(self, level):
        finishes(level, "passive_allocated", "passive_created", mca={"btl": "self,vader"})

    @at(*ONE_CALLER)
    def test_they_do_so_when_windows_travel_as_messages(self, level):
        finishes(level, "passive_created", mca=windows_by_messages("pml"))

    @at(*LEVELS)
    def test_two_polls_see_a_message_behind_a_thousand_others(self, level):
        for case, calls in figures(finishes(level, "late_probe", "late_test")).items():
            self.assertIn(calls, (1, 2), case)

    @at(*LEVELS)
    def test_a_rank_that_waits_uses_under_a_quarter_of_a_cpu(self, level):
        cases = ["idle_in_receive", "idle_in_ibarrier"]
        cases += ["idle_in_threads"] if level == "multiple" else []
        for case, share in figures(finishes(level, *cases)).items():
            self.assertLess(share, 0.25, case)


class NoFalseAlarm(unittest.TestCase):
    def test_a_ring_that_a_timer_breaks_after_the_stall_timeout_finishes(self):
        finishes("multiple", "timer_breaks_ring=600", ranks=3, mca=IMPATIENT)

    @at(*LEVELS)
    def test_random_safe_programs_finish(self, level):
        # Some ranks lag for longer than this timeout.
        mca = SMALL | {"pml_shmfifo_stall_timeout": "20ms"}
        cases = [f"seeded={seed}" for seed in range(SEEDS)]
        for ranks in (2, 4):
            for first in range(0, SEEDS, 10):
                finishes(level, *cases[first : first + 10], ranks=ranks, mca=mca)


class Deadlocks(unittest.TestCase):
    BLOCKED = (
        "both_receive",
        "wrong_tag",
        "wrong_communicator",
        "skipped_collective",
        "different_collectives",
        "different_roots",
        "forgotten_send",
        "peer_in_comm_dup",
    )

    def are_warned_of(self, level, *cases, warning=WARNING):
        mca = IMPATIENT | ({} if warning == WARNING else {"pml_shmfifo_hang_timeout": "300ms"})
        for case in cases:
            with self.subTest(case, level=level):
                assert_warned(launch("pml", 2, WAITING, level, case, mca=mca, until=warning, timeout=20), warning)

    @at(*ONE_CALLER)
    def test_blocked_ranks_end_with_an_error(self, level):
        # The stall timeout outlasts the watchdog, so only a proof can end these jobs.
        mca = IMPATIENT | {"pml_shmfifo_stall_timeout": "1h"}
        for case in self.BLOCKED:
            with self.subTest(case, level=level):
                result = launch("pml", 2, WAITING, level, case, mca=mca, timeout=20)
                self.assertNotEqual(result.code, 0, result)
                self.assertRegex(result.err, r"shmfifo: deadlock among 2 ranks\n  ranks? 0 .*MPI_\w+\(")

    def test_blocked_ranks_that_may_have_other_threads_are_warned_and_hang_on(self):
        *in_our_waits, in_open_mpis_loop = self.BLOCKED
        self.are_warned_of("multiple", *in_our_waits)
        self.are_warned_of("multiple", in_open_mpis_loop, warning=NO_PROGRESS)

    @at("single", "multiple")
    def test_ranks_that_poll_are_told_of_no_progress_and_hang_on(self, level):
        self.are_warned_of(level, "both_test", "one_tests", "one_probes", warning=NO_PROGRESS)

    @at("single", "multiple")
    def test_ranks_with_a_window_open_are_warned_and_hang_on(self, level):
        self.are_warned_of(level, "both_receive_with_window")


class Requests(unittest.TestCase):
    @at(*LEVELS)
    def test_every_wait_and_test_reports_truncation(self, level):
        kinds = ("truncated", "truncated_persistent")
        finishes(level, *(f"{kind}={call}" for kind in kinds for call in CALLS))

    @at(*LEVELS)
    def test_waitall_leaves_the_others_pending_once_a_request_fails(self, level):
        finishes(level, "waitall_during_failure", "waitall_after_failure")

    @at(*LEVELS)
    def test_get_status_alone_sees_receives_and_sends_end(self, level):
        finishes(level, "get_status_alone")

    @at(*LEVELS)
    def test_every_wait_and_test_takes_null_and_inactive_requests(self, level):
        finishes(level, "null_and_inactive")

    def test_every_wait_and_test_sees_another_thread_complete_a_generalized_request(self):
        finishes("multiple", "generalized_by_thread")

    def test_threads_wait_in_every_way_at_once_beside_a_standing_receive(self):
        for mca in (None, SMALL):
            with self.subTest(mca=mca):
                finishes("multiple", "threads_wait_at_once", mca=mca)
