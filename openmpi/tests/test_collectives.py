"""The coll component gives the right results, and tells ranks that disagree."""

import re
import unittest

from harness import BUILD, ROOT, launch
from stalls import warnings

PROGRAM = BUILD / "collectives"
SMALLEST = {f"pml_shmfifo_{name}": value for name, value in (("free_list_limit", 1), ("fragment_size", "1k"), ("pool_size", "1k"))}


def place(name):
    lines = (ROOT / "tests/collectives.c").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"/* {name} */"))
    return f"mistake at collectives.c:{number}"


class Collectives(unittest.TestCase):
    def passes(self, ranks, *arguments, mca=None, transport="pml"):
        result = launch(transport, ranks, PROGRAM, *arguments, mca=mca)
        self.assertEqual((result.code, result.out, warnings(result)), (0, "passed\n", []), result)
        return result

    def test_each_is_right_with_derived_types_in_place_and_with_operations_that_do_not_commute(self):
        for ranks, count, mca in ((2, 1500, None), (5, 400, None), (4, 300, SMALLEST), (33, 40, None)):
            with self.subTest(ranks=ranks):
                self.passes(ranks, "seeded", count, mca=mca)

    def test_so_they_are_with_threads(self):
        self.passes(3, "seeded", 200, "threads")

    def test_they_need_no_messages_unless_the_component_is_left_out(self):
        def sent(mca):
            return sum(map(int, re.findall(r"pml: rank \d sent (\d+)", self.passes(4, "bytes", mca=mca, transport="site").err)))

        self.assertEqual(sent({"coll": "^shmfifo"}) - sent(None), 3)

    def test_a_nonblocking_broadcast_whose_root_gives_far_less_finishes_as_over_stock(self):
        for transport in ("vader", "site"):
            self.passes(2, "far_shorter", transport=transport)

    def told(self, case, *lines, finishes=True):
        result = launch("site", 4, PROGRAM, case)
        self.assertEqual((result.code == 0, result.err.count("shmfifo: ")), (finishes, 1), result)
        self.assertEqual(launch("vader", 4, PROGRAM, case).code == 0, finishes)
        for line in lines:
            self.assertIn(line, re.sub(" +", " ", result.err))

    def test_ranks_that_disagree_get_one_warning_and_finish_as_over_stock(self):
        call = "MPI_Allreduce(MPI_COMM_WORLD) with 8 bytes of"
        self.told("operations", f"rank 3 {call} float64, max {place('operations')}", f"ranks 0 to 2 {call} float64, sum {place('operations')}")
        self.told("types", "on the type of an allreduce", f"rank 3 {call} int64, sum {place('types')}")
        self.told("counts", f"with 80 bytes of float64, sum {place('counts')}", "with 160 bytes", finishes=False)
        self.told("short", "rank 0 gave 80 bytes of float64, root 0", f"with 160 bytes of float64, root 0 {place('short')}")
        self.told("order", "on the order of a barrier", place("order"))
        self.told("roots", "they gave it different roots")
