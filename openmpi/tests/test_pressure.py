"""Congestion neither reorders nor hangs, and the PML keeps to its budget."""

import re
import unittest

from harness import BUILD, IS_SITE, launch, over_both, run

PRESSURE = BUILD / "pressure"


class Pressure(unittest.TestCase):
    @over_both
    def test_every_pattern_arrives_whole_and_in_order(self, component):
        patterns = [
            ("incast", 20000),
            ("funnel", 50000),
            ("laggard", 20000),
            ("collectives", 50000, 8),
            ("burst", 3000),
            ("burst", 30, 300000),
            ("reverse", 10000, 8),
            ("queued", 120000, 8),
            ("headon", 50000),
        ]
        for pattern in patterns:
            with self.subTest(pattern):
                self.assertIn(f"{pattern[0]} ranks=4", run(component, 4, PRESSURE, *pattern).out)

    def test_the_btl_queues_what_finds_no_room(self):
        mca = {"btl_shmfifo_free_list_limit": 4}
        result = run("btl", 4, PRESSURE, "queued", 120000, 8, mca=mca)
        waited = re.search(r"rank 1 sent \d+ fragments, of which (\d+)", result.err)
        # More than ob1's sequence numbers could put back in order.
        self.assertGreater(int(waited[1]), 1 << 16)

    def test_no_rank_of_the_pml_grows_by_more_than_16_mib_with_or_without_threads(self):
        for pattern in [("incast", 300000), ("laggard", 300000), ("collectives", 300000, 8)]:
            for level in [0, 3]:
                with self.subTest(pattern, level=level):
                    job = ("env", f"OMPI_MPI_THREAD_LEVEL={level}", PRESSURE, *pattern)
                    row = run("pml", 4, *job, mca={"pml_shmfifo_budget_policy": "grow"}).out
                    self.assertLessEqual(float(row.split()[-2]), 16, row)
                    if IS_SITE:
                        # Its default lends a budget for each of the two seconds that the laggard takes.
                        row = run("pml", 4, *job).out
                        self.assertLessEqual(float(row.split()[-2]), 32, row)

    def test_claimed_messages_grow_no_rank_of_the_pml_by_more_than_16_mib(self):
        growth = run("pml", 2, BUILD / "probes", "claim", 2000).out
        self.assertLessEqual(float(growth), 16)

    def test_safe_programs_need_no_budget(self):
        mca = {"pml_shmfifo_budget": 0, "pml_shmfifo_budget_policy": "error"}
        for pattern in ("funnel", "collectives", "burst", "reverse", "queued"):
            with self.subTest(pattern):
                result = run("pml", 4, PRESSURE, pattern, 2000, mca=mca)
                self.assertEqual(result.err.count("on a budget of 0, and lent at most 0"), 4)

    def test_a_sweep_of_probes_comes_to_see_every_tag_behind_a_backlog(self):
        for tags in (100, 10000):
            with self.subTest(tags=tags):
                run("pml", 2, BUILD / "probes", "sweep", tags)

    def test_an_unsafe_program_is_lent_memory_or_told_why_not(self):
        lent = run("pml", 2, PRESSURE, "headon", 10000)
        self.assertRegex(lent.err, r"lent at most [1-9]")
        mca = {"pml_shmfifo_budget_policy": "error"}
        refused = launch("pml", 2, PRESSURE, "headon", 10000, mca=mca)
        self.assertNotEqual(refused.code, 0)
        self.assertIn("deadlock", refused.err)
