"""Messages whose size does not fit in 32 bits."""

import unittest

from harness import BUILD, over_both, run


class Large(unittest.TestCase):
    @over_both
    def test_they_arrive_whole_and_are_counted_rightly(self, component):
        self.assertEqual(run(component, 2, BUILD / "large", timeout=180).out, "passed\n")
