"""Over the PML, datatypes with gaps stream through fragments, and take no memory of their own."""

import unittest

from harness import BUILD, run

SMALLEST = {"SHMFIFO_FREE_LIST_LIMIT": "1", "SHMFIFO_FRAGMENT_SIZE": "1k", "SHMFIFO_POOL_SIZE": "1k"}


class Datatypes(unittest.TestCase):
    def test_generous_counts_and_long_or_many_messages_cost_no_memory(self):
        self.assertEqual(run("pml", 2, BUILD / "datatypes").out, "passed\n")

    def test_they_arrive_with_little_address_space_and_the_smallest_fragments(self):
        self.assertEqual(run("pml", 2, BUILD / "datatypes", "limited", env=SMALLEST).out, "passed\n")
