"""A few generated programs, for their answers and their silence. They need root, and sweep.py runs many more."""

import unittest
from dataclasses import replace

from sweep import Plan, Run, differences, excesses, play_impatiently, play_stock

SEEDS = (5, 8, 12, 16, 19)


class Generated(unittest.TestCase):
    def test_the_site_mode_answers_as_stock_does_and_warns_no_safe_program(self):
        plans = [Plan(seed) for seed in SEEDS]
        self.assertEqual({plan.host for plan in plans}, {"ob1", "ucx", "ofi"})
        self.assertEqual({plan.machines for plan in plans}, {1, 2})
        for plan in plans:
            with self.subTest(seed=plan.seed):
                self.assertEqual(differences(plan, play_stock(plan), play_impatiently(plan)), [], plan.words)

    def test_the_sweep_notices_each_way_of_being_worse(self):
        plan = Plan(1)
        stock = Run({"rank 0 in step 0.0": "aa"}, {"step 0.0": 1}, seconds=1, mib=20, err="")

        def faults(is_safe=True, **changes):
            plan.is_safe, site = is_safe, replace(stock, **changes)
            return "".join(differences(plan, stock, site) + excesses([stock], [site]))

        self.assertEqual(faults(seconds=1.25, mib=40), "")
        self.assertIn("another answer", faults(answers={"rank 0 in step 0.0": "ab"}))
        self.assertIn("slow", faults(seconds=1.26))
        self.assertIn("memory", faults(mib=45))
        self.assertIn("prints", faults(err="shmfifo: warning: lends\n"))
        self.assertEqual(faults(is_safe=False, err="shmfifo: warning: lends\n"), "")
        self.assertIn("prints", faults(is_safe=False, err="something else\n"))
