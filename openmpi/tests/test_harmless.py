"""Naming a call does the job no harm, and the call still gets its line."""

import re
import shutil
import subprocess
import unittest

import test_reports
from harness import BUILD, launch, scratch
from stalls import NO_PROGRESS, QUICK

HARMLESS = BUILD / "harmless"
AWAIT_WORD = test_reports.place("await_word", file="harmless.c")
# Ranks name their calls after half of this.
SOON = QUICK | {"pml_shmfifo_stall_timeout": "400ms", "pml_shmfifo_report": 0, "btl_shmfifo_report": 0}


def shows(*places):
    """A command for a rank, which succeeds once `shmfifo inspect` shows calls at all these places."""
    return " && ".join(f"{BUILD}/shmfifo inspect $PPID | grep -qF '{place}'" for place in places)


def objcopy(*arguments):
    subprocess.run(["objcopy", *arguments], check=True)


def with_large_debug_information():
    """A copy of the program whose debug information is compressed, and inflates to 32 MiB."""
    program, strings = scratch() / "large", scratch() / "strings"
    objcopy(f"--dump-section=.debug_str={strings}", HARMLESS, program)
    strings.write_bytes(strings.read_bytes() + bytes(32 << 20))
    objcopy(f"--update-section=.debug_str={strings}", program)
    objcopy("--compress-debug-sections=zlib", program)
    return program


class Harmless(unittest.TestCase):
    def finishes_silently(self, *program):
        result = launch("site", 2, *program, mca=SOON, timeout=30)
        self.assertEqual((result.code, result.err), (0, ""), result)
        return result.out

    def test_calls_are_named_while_a_plugins_constructor_holds_the_dynamic_linkers_lock(self):
        both = shows(AWAIT_WORD, test_reports.place("start", file="plugin.c"))
        self.finishes_silently(HARMLESS, "plugin", both, BUILD / "plugin.so")

    def test_a_thread_with_a_small_stack_names_its_call(self):
        self.finishes_silently(HARMLESS, "small_wait", shows(AWAIT_WORD))

    def test_a_thread_with_a_small_stack_moves_datatypes_with_gaps(self):
        self.finishes_silently(HARMLESS, "small_gaps", "true")

    def test_a_thread_with_a_small_stack_reports_a_hang(self):
        for case, until in (("small_deadlock", None), ("small_warning", NO_PROGRESS)):
            with self.subTest(case):
                mca = SOON | {"pml_shmfifo_hang_timeout": "400ms"}
                result = launch("pml", 2, HARMLESS, case, "true", mca=mca, until=until, timeout=30)
                self.assertRegex(result.err, f"ranks 0 and 1 .*{AWAIT_WORD}")
                self.assertNotRegex(result.err, "(?i)segmentation fault")
                self.assertEqual(result.stopped, bool(until), result)

    def test_a_rank_that_waits_reads_no_debug_information(self):
        out = self.finishes_silently(with_large_debug_information(), "growth", shows(AWAIT_WORD))
        self.assertLess(int(re.search(r"grew by (\d+) KiB", out)[1]), 4 << 10)

    def test_a_program_that_is_rebuilt_while_it_runs_keeps_its_lines(self):
        program = shutil.copy(HARMLESS, scratch())
        rebuild = f"cp --remove-destination {BUILD}/mistakes {program}"
        self.finishes_silently(program, "small_wait", f"{rebuild} && {shows(AWAIT_WORD)}")

    def test_debug_information_may_be_in_a_file_of_its_own(self):
        program = scratch() / "stripped"
        objcopy("--only-keep-debug", HARMLESS, f"{program}.debug")
        objcopy("--strip-all", f"--add-gnu-debuglink={program}.debug", HARMLESS, program)
        self.finishes_silently(program, "small_wait", shows(AWAIT_WORD))
