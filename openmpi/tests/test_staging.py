"""Over the PML, a receive into a datatype with gaps takes memory for its message, not its count."""

import unittest

from harness import BUILD, run


class Staging(unittest.TestCase):
    def test_a_generous_count_costs_no_memory(self):
        self.assertEqual(run("pml", 2, BUILD / "staging").out, "passed\n")

    def test_a_generous_count_works_with_little_address_space(self):
        self.assertEqual(run("pml", 2, BUILD / "staging", "limited").out, "passed\n")
