"""The components refuse an Open MPI whose structures differ from the build's."""

import re
import unittest

from harness import BUILD, SERIES, launch, over_both, run

JOB = (BUILD / "pressure", "funnel", 1000)


def larger(name):
    return ("-x", f"LD_PRELOAD={BUILD / 'other_layout.so'}", "-x", f"LARGER_CLASS={name}_class")


class Layouts(unittest.TestCase):
    @over_both
    def test_another_layout_is_refused_with_the_reason(self, component):
        for name in ("opal_convertor_t", "ompi_communicator_t"):
            result = launch(component, 2, *larger(name), *JOB)
            self.assertNotEqual(result.code, 0)
            sizes = re.search(rf"{name} has (\d+) bytes here, and had (\d+)", result.err)
            self.assertIsNotNone(sizes, result)
            self.assertEqual(int(sizes[1]), int(sizes[2]) + 16)

    def test_another_layout_hears_nothing_unless_it_asks(self):
        self.assertNotIn("shmfifo", run("default", 2, *larger("opal_convertor_t"), *JOB).err)

    def test_another_patch_level_is_admitted_only_where_the_structures_are_the_same(self):
        admitted = {"4.1": {0: True, 8: True}, "5.0": {6: False, 7: True, 9: True}, "6.0": {99: False}}
        for patch, is_admitted in admitted[SERIES].items():
            claim = ("-x", f"LD_PRELOAD={BUILD / 'other_series.so'}", "-x", f"OTHER_RELEASE={SERIES}.{patch}")
            result = launch("pml", 2, *claim, *JOB)
            self.assertEqual(result.code == 0, is_admitted, result)
            self.assertEqual("its structures may differ" not in result.err, is_admitted, result)
