"""A hang is reported once, in the programmer's words, and following the advice cures it."""

import re
import subprocess
import unittest

from harness import BUILD, IS_SITE, LAUNCHER, ROOT, launch, run, scratch
from stalls import IMPATIENT, QUICK, WARNING, assert_warned, warnings

MISTAKES = BUILD / "mistakes"
WORLD = "MPI_COMM_WORLD"


def place(name, function=None, file="mistakes.c"):
    """How a report should name the line that ends in a comment with this name."""
    lines = (ROOT / "tests/reports" / file).read_text().splitlines()
    comment = rf"(/\* {name} \*/|// {name}|[!#] {name})$"
    (number,) = (n for n, line in enumerate(lines, 1) if re.search(comment, line))
    return f"{function or name} at {file}:{number}"


def report(ranks, *program, warned=False, mca=None):
    """The one report of a job that hangs, with single spaces."""
    if warned:
        result = launch("pml", ranks, *program, mca=IMPATIENT, until=WARNING, timeout=30)
        assert_warned(result)
    else:
        result = launch("pml", ranks, *program, mca=QUICK | (mca or {}), timeout=60)
        assert result.code != 0, result
    assert result.err.count("shmfifo: ") == 1, result
    text = result.err[result.err.index("shmfifo: ") :].split("-----")[0]
    assert not re.search(r"context|\d{10}|SHMFIFO_", text), result
    return re.sub(" +", " ", text)


class Reports(unittest.TestCase):
    def says(self, case, *lines, ranks=2):
        """Both the error and the warning have these lines."""
        for level in ("single", "multiple"):
            with self.subTest(level):
                text = report(ranks, MISTAKES, level, case, warned=level == "multiple")
                for line in lines:
                    self.assertIn(line + "\n", text)

    def test_a_wrong_tag(self):
        self.says(
            "other_tag",
            f"rank 0 MPI_Barrier({WORLD}) {place('meet')}",
            f"rank 1 MPI_Recv(source 0, tag 21, {WORLD}) {place('other_tag')}",
            f"Rank 1 holds a message from rank 0 with tag 12 on {WORLD}, but waits for one with tag 21.",
        )

    def test_a_wrong_communicator(self):
        self.says(
            "other_communicator",
            f"rank 0 MPI_Finalize() {place('finalize', 'main')}",
            f"rank 1 MPI_Recv(source 0, tag 4, {WORLD}) {place('other_communicator')}",
            'Rank 1 holds a message from rank 0 with tag 4, but on the communicator "rows".',
        )

    def test_a_wrong_source_on_a_communicator_with_no_name(self):
        comm = "a communicator of size 3 [world ranks 2 1 0]"
        self.says(
            "other_source",
            f"rank 1 MPI_Recv(source 0, tag 4, {comm}) {place('other_source')}",
            "but from rank 0 (number 2 there) and not from rank 2 (number 0 there).",
            ranks=3,
        )

    def test_different_collectives(self):
        self.says(
            "other_collective",
            f"rank 0 MPI_Barrier({WORLD}) {place('barrier', 'other_collective')}",
            f"rank 1 MPI_Bcast({WORLD}) {place('bcast', 'other_collective')}",
            f"different collectives: rank 0 in MPI_Barrier({WORLD}), and rank 1 in MPI_Bcast({WORLD}).",
        )

    def test_different_roots(self):
        self.says("other_root", f"ranks 0 and 1 MPI_Bcast({WORLD}) {place('other_root')}", "different roots.")

    def test_a_skipped_collective(self):
        self.says(
            "one_skips",
            f"rank 0 MPI_Allreduce({WORLD}) {place('one_skips')}",
            "Rank 1 is already in MPI_Finalize, and will send and receive no more.",
        )

    def test_the_requests_that_waitall_has_left(self):
        left = [f"request {tag} (a receive, source 1, tag {tag}, {WORLD})" for tag in (1, 3)]
        self.says(
            "some_left",
            f"rank 0 MPI_Waitall(a receive, source 1, tag 1, {WORLD}) {place('some_left')}",
            f"Rank 0 has 2 of the 4 requests of MPI_Waitall left: {left[0]}, {left[1]}.",
        )

    def test_many_ranks_fold_into_one_row(self):
        text = report(24, MISTAKES, "single", "ring")
        row = f"ranks 0 to 23 MPI_Recv(source 23, tag 3, {WORLD}), or the like {place('ring')}"
        self.assertEqual(text.splitlines()[:2], ["shmfifo: deadlock among 24 ranks", f" {row}"])

    def test_ranks_that_outlive_the_first_to_fail_add_nothing(self):
        report(24, MISTAKES, "single", "ring", mca={"odls_base_sigkill_timeout": 1})

    def test_many_cycles_make_one_report(self):
        report(12, MISTAKES, "single", "pairs")
        self.assertIn("These wait too:", report(12, MISTAKES, "multiple", "pairs", warned=True))

    def test_an_early_exit_is_no_deadlock(self):
        # mpirun would otherwise end the job, and the ranks would say nothing.
        mca = {f"{LAUNCHER}_allowed_exit_without_sync": 1}
        self.assertRegex(report(3, MISTAKES, "single", "one_exits", mca=mca), r"rank \d: rank 2 .* died")


class Languages(unittest.TestCase):
    def test_cxx(self):
        where = place("exchange", "solver::Grid::exchange(int)", "grid.cc")
        self.assertIn(f"rank 0 MPI_Recv(source 1, tag 5, {WORLD}) {where}", report(2, BUILD / "grid"))

    def test_fortran(self):
        text = report(2, BUILD / "halo")
        self.assertIn(f"MPI_Recv(source 1, tag 6, {WORLD}) {place('take_edge', 'take_edge_', 'halo.f90')}", text)
        self.assertIn(f"rank 1 MPI_Barrier({WORLD}) {place('barrier', 'halo', 'halo.f90')}", text)

    def test_with_no_debug_information_there_is_the_function_or_the_address(self):
        for how, function in (("--strip-debug", "ring "), ("--strip-all", "")):
            bare = scratch() / "bare"
            subprocess.run(["strip", how, "-o", bare, MISTAKES], check=True)
            found = re.search(rf"{WORLD}\) {function}at bare\+(0x\w+)", report(2, bare, "single", "ring"))
            line = subprocess.check_output(["addr2line", "-se", MISTAKES, found[1]], text=True)
            self.assertEqual(f"ring at {line.split()[0]}", place("ring"))


class Advice(unittest.TestCase):
    def test_raising_what_it_says_lets_large_sends_finish(self):
        job = (MISTAKES, "single", "large_sends_first")
        for mca in ({}, {"pml_shmfifo_eager_limit": "1G"}):
            advice = dict(re.findall(r"(pml_shmfifo_\w+) to (\w+)", report(2, *job, mca=mca)))
            self.assertEqual(len(advice), 2 - len(mca))
            run("pml", 2, *job, mca=mca | advice)

    def test_either_cure_lets_many_sends_finish(self):
        job, strict = (MISTAKES, "single", "many_sends_first"), {"pml_shmfifo_budget_policy": "error"}
        text = report(2, *job, mca=strict)
        self.assertIn("raise pml_shmfifo_budget, or set pml_shmfifo_budget_policy to grow", text)
        run("pml", 2, *job, mca=strict | {"pml_shmfifo_budget": "100M"})
        lent = run("pml", 2, *job, mca={"pml_shmfifo_budget_policy": "grow"})
        self.assertIn("raise pml_shmfifo_budget. Loans end at pml_shmfifo_loan_ceiling", lent.err)


class Leaks(unittest.TestCase):
    def warnings(self, ranks, case, level="single", mca=None):
        asked = {"pml_shmfifo_leak_warning": "on"} if IS_SITE else {}
        result = launch("pml", ranks, MISTAKES, level, case, mca=asked | (mca or {}))
        self.assertEqual(result.code, 0, result)
        return warnings(result)

    def test_messages_that_were_never_received_are_named(self):
        for level in ("single", "multiple"):
            (warning,) = self.warnings(2, "unreceived", level)
            kinds = f"from rank 0 with tag 31 on .*; from rank 0 with tag 32 on {WORLD}"
            self.assertRegex(warning, rf"rank 1 has 3 messages never received \({kinds}\)")

    def test_the_unfinished_requests_of_many_ranks_make_one_warning_that_can_be_turned_off(self):
        (warning,) = self.warnings(5, "unfinished")
        self.assertIn(f"rank 0 has 1 request never finished (a receive from rank 1 with tag 33 on {WORLD})", warning)
        self.assertIn("and 2 more", warning)
        advice = dict(re.findall(r"Set (\w+) to (\w+)", warning))
        self.assertEqual(self.warnings(5, "unfinished", mca=advice), [])

    def test_a_correct_program_prints_nothing(self):
        for mca in (None, {"pml_shmfifo_budget": 0}):
            self.assertEqual(self.warnings(3, "freed_requests", mca=mca), [])
        self.assertEqual(self.warnings(3, "slow_to_finalize"), [])
