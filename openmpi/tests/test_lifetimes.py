"""What becomes of a freed communicator's requests and messages, over the PML."""

import unittest

from harness import BUILD, run

SMALL_BUDGET = {"pml_shmfifo_budget": "64k"}


class Lifetimes(unittest.TestCase):
    def passes(self, ranks, case, mca=None):
        for level in ("single", "multiple"):
            with self.subTest(level):
                result = run("pml", ranks, BUILD / "lifetimes", level, case, mca=mca, timeout=30)
                self.assertEqual(result.out, "passed\n")

    def test_a_freed_communicator_lasts_as_long_as_its_requests(self):
        self.passes(2, "requests")

    def test_a_late_message_misses_the_next_communicator(self):
        self.passes(2, "late")

    def test_late_messages_are_dropped_and_need_no_loan(self):
        self.passes(2, "flood", SMALL_BUDGET | {"pml_shmfifo_budget_policy": "error"})

    def test_parked_messages_miss_a_communicator_that_their_sender_is_not_in(self):
        self.passes(3, "outsider", SMALL_BUDGET)

    def test_a_job_ends_though_only_some_ranks_free_a_communicator(self):
        self.passes(3, "unfreed", SMALL_BUDGET)

    def test_context_ids_are_used_again(self):
        self.passes(3, "reuse")
