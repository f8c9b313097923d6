"""The components refuse an Open MPI 4.1 whose structures differ from the build's."""

import re
import unittest

from harness import BUILD, launch, over_both, run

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
