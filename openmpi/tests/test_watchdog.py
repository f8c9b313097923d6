"""A job that stands still gets one report of where every rank is, and one that moves gets none."""

import json
import os
import re
import signal
import subprocess
import time
import unittest

from harness import BUILD, SERIES, execute, launch, launch_on_two_hosts, scratch
from stalls import QUICK
from test_reports import WORLD, place

HANGS = BUILD / "hangs"
TIMEOUT = 0.8
WARNS = QUICK | {"pml_shmfifo_hang_timeout": TIMEOUT, "pml_shmfifo_report": 0, "btl_shmfifo_report": 0}
ABORTS = WARNS | {"pml_shmfifo_on_hang": "abort"}
# Debian leaves out the one way that Open MPI 4.1 has for windows over TCP, and UCX's complains in 5.0.
WINDOWS = {"osc": "^ucx"}


def line(name, function=None):
    return place(name, function, "hangs.c")


def only_report(result):
    """What shmfifo has said, which must be one thing, with single spaces."""
    assert len(re.findall("(?<!by )shmfifo: ", result.err)) == 1, result
    return re.sub(" +", " ", result.err[result.err.index("shmfifo: ") :].split("-----")[0])


class AnyJob:
    """What holds for four ranks, however `launch` places them."""

    def ends(self, *case, mca=None):
        result = self.launch(HANGS, *case, mca=ABORTS | (mca or {}), timeout=30)
        self.assertNotEqual(result.code, 0, result)
        return only_report(result)

    def says(self, text, *lines):
        for expected in lines:
            self.assertIn(expected, text)

    def is_quiet(self, *case, mca=None):
        result = self.launch(HANGS, *case, mca=ABORTS | (mca or {}), timeout=30)
        self.assertEqual((result.code, result.err), (0, ""), result)

    def test_a_rank_outside_mpi_comes_first_with_its_last_call_and_where_it_sleeps(self):
        text = self.ends("absent")
        self.assertRegex(text, r"^shmfifo: no progress for .*3 of 4 ranks wait in MPI\n rank 3 has")
        self.says(
            text,
            f"rank 3 has been outside MPI since MPI_Barrier {line('last_call', 'absent')}\n",
            f"ranks 0 to 2 MPI_Allreduce({WORLD}) {line('total')}\n called from {line('absent')}, from {line('main')}\n",
            f"Ranks 0 to 2 wait in collective number 2 of {WORLD}, which rank 3 has not begun.",
        )
        if os.uname().machine == "x86_64":
            self.assertRegex(text, rf"Rank 3 is process \d+ on \S+, asleep in {line('vanish')}")
        self.assertNotIn("deadlock", text)

    def test_a_rank_that_is_short_of_cpu_time_gets_time_to_name_its_call(self):
        self.says(self.ends("starved", 1.5), f"ranks 0 to 2 MPI_Allreduce({WORLD}) {line('total')}\n")

    def test_a_rank_that_never_names_its_call_does_not_hold_the_report_back(self):
        self.says(
            self.ends("starved", 1000),
            f"rank 1 MPI_Allreduce {line('total')}\n",
            f"ranks 0 and 2 MPI_Allreduce({WORLD}) {line('total')}\n",
        )

    def test_a_cycle_is_in_world_ranks_with_each_communicators_members(self):
        text = self.ends("grid")
        for rank, members in enumerate(("0 1", "1 3", "0 2", "2 3")):
            self.assertIn(f"rank {rank} MPI_Allreduce(a communicator of size 2 [world ranks {members}])", text)
        self.says(text, line("grid"), "rank 0 waits for rank 1, rank 1 for rank 3, rank 3 for rank 2, rank 2 for rank 0.")
        self.assertNotIn("ranks 0 and 3 in", text)

    def test_the_sequences_of_collectives_show_where_ranks_parted(self):
        self.says(
            self.ends("parted"),
            f"The collectives of {WORLD} have differed since number 21:\n"
            f" rank 3 called MPI_Bcast(root at rank 3, 8 bytes) in {line('extra', 'parted')}\n"
            f" ranks 0 to 2 called MPI_Scan(4 bytes) in {line('scan', 'parted')}\n",
        )

    def test_a_lock_has_its_holder_and_its_waiters(self):
        self.assertRegex(
            self.ends("locked", mca=WINDOWS),
            rf'MPI_Win_(un)?lock\(shared, target 1, the window "counter"\)(.|\n)*'
            rf"Rank 1 holds the lock on rank 1, from MPI_Win_lock in {line('holder', 'locked')}, and ranks 0, 2 and 3 wait for it",
        )

    def test_a_message_that_is_too_long_has_both_lengths_its_sender_and_the_receives_line(self):
        words = f"rank 3 receives into 20 bytes, but the message from rank 0 with tag 3 on {WORLD} has 36 bytes"
        self.says(self.ends("cut_short"), words, line("too_long"))

    def test_a_rank_that_works_for_long_twice_gets_one_warning_and_finishes(self):
        result = self.launch(HANGS, "checkpoints", 1.5, mca=WARNS, timeout=30)
        self.assertEqual(result.code, 0, result)
        self.says(only_report(result), "warning: no progress", "rank 3 has been outside MPI since MPI_Init")

    def test_a_job_in_which_only_two_ranks_move_slowly_is_left_alone(self):
        self.is_quiet("trickle", 2.5 * TIMEOUT)

    def test_the_summary_says_who_was_waited_for_and_what_the_host_took(self):
        file = scratch() / "summary.json"
        result = self.launch(HANGS, "lopsided", mca=WARNS | {"pml_shmfifo_summary": file})
        self.assertEqual(result.code, 0, result)
        text, summary = only_report(result), json.loads(file.read_text())
        self.assertRegex(text, r"they waited [\d.]+ s for rank 3")
        self.says(text, "Rank 2 spent least", "Busiest pairs: rank 3 to rank 0, 1 message (1.0 MiB)", "4 calls of MPI_Scan")
        self.assertEqual([rank["waited_for"][0]["rank"] for rank in summary["ranks"][:3]], [3, 3, 3])
        self.assertEqual(summary["busiest_pairs"][1], {"sender": 3, "receiver": 1, "messages": 1, "bytes": 1 << 19})
        self.assertEqual(summary[self.WAY], {"messages": 4, "bytes": (7 << 18) + 4, "collectives_of_the_host": {"MPI_Scan": 4}})
        self.assertGreater(min(rank["peak_resident_bytes"] for rank in summary["ranks"]), 1 << 20)

    def test_a_job_that_is_suspended_and_resumed_is_left_alone(self):
        pids = scratch()
        script = f'touch {pids}/$$; exec "$@"'
        # It waits until the job has started, and stops the ranks one by one, as Slurm does.
        suspend = f"""
            until [ -s {pids}.out ]; do sleep 0.05; done; sleep 0.4
            for pid in $(ls {pids}); do kill -{signal.SIGSTOP.value} $pid; sleep 0.02; done; sleep {3 * TIMEOUT}
            for pid in $(ls -r {pids}); do kill -{signal.SIGCONT.value} $pid; sleep 0.02; done"""
        with subprocess.Popen(["timeout", "30", "sh", "-ec", suspend]) as suspender:
            start = time.monotonic()
            result = self.launch("sh", "-c", f"{script} >>{pids}.out", "sh", HANGS, "trickle", 1.2, mca=ABORTS, timeout=30)
        os.remove(f"{pids}.out")
        self.assertEqual((result.code, result.err, suspender.returncode), (0, "", 0), result)
        self.assertGreater(time.monotonic() - start, 3 * TIMEOUT)


class OneMachine(AnyJob, unittest.TestCase):
    WAY = "on_one_machine"

    def launch(self, *program, **how):
        return launch("site", 4, *program, **how)

    def test_waits_in_windows_and_files_are_covered(self):
        fence = f"ranks 0 to 2 MPI_Win_fence(a window of size 4) {line('fenced')}"
        self.says(self.ends("fenced", mca=WINDOWS), fence, "which rank 3 has not begun")
        self.assertRegex(self.ends("filed", scratch() / "file"), rf"ranks 0 to 2 MPI_File_close\(.*\) {line('filed')}")

    @unittest.skipUnless(os.uname().machine == "x86_64", "a sleeping rank's stack is read only on x86-64")
    def test_a_rank_that_sleeps_in_mpi_is_not_said_to_be_outside(self):
        os.mkfifo(pipe := scratch() / "pipe")
        self.says(self.ends("piped", pipe), f"rank 3 MPI_File_open(asleep in the kernel) {line('piped')}")

    def test_a_wait_for_an_earlier_nonblocking_collective_has_that_ones_number(self):
        self.says(self.ends("overlapped"), f"Ranks 0 to 2 wait in collective number 1 of {WORLD}, which rank 3 has not begun.")

    def test_a_rank_that_is_stopped_in_mpi_is_said_to_be_stopped(self):
        self.says(self.ends("halted"), "rank 3 is stopped by a signal or a debugger")

    def test_the_line_that_made_most_of_too_many_communicators_is_named(self):
        self.assertRegex(self.ends("hoard"), rf"rank 0 has 655\d\d communicators alive.*\n 40000 of them were made in {line('hoard')}")

    def test_an_error_that_the_program_handles_is_not_spoken_of(self):
        self.is_quiet("forgiven")

    def test_every_kind_of_progress_counts(self):
        for case in ("all_work", "backlog", "one_sided", "own_requests"):
            with self.subTest(case):
                self.is_quiet(case, 2 * TIMEOUT, mca=WINDOWS | {"pml_shmfifo_wait": "spin" if case == "all_work" else None})

    def test_there_is_no_report_if_hangs_are_to_be_ignored(self):
        self.is_quiet("checkpoints", 1.5 * TIMEOUT, mca={"pml_shmfifo_on_hang": "ignore"})

    def test_a_summary_that_cannot_be_written_does_not_fail_the_job(self):
        result = self.launch(HANGS, "forgiven", mca=WARNS | {"pml_shmfifo_summary": "/nowhere/summary"})
        self.assertEqual(result.code, 0, result)
        self.assertRegex(result.err, r"summary of 4 ranks(.|\n)*cannot write the summary to /nowhere/summary: No such file")

    def inspect(self, transport, until):
        """What the first rank's shell sees of a job with an absent rank, once that has these words."""
        seen = scratch() / "seen"
        script = f"""
            [ $OMPI_COMM_WORLD_RANK = 0 ] || exec "$@"
            "$@" & until {BUILD}/shmfifo inspect $! >{seen} 2>&1 && grep -q '{until}' {seen}; do sleep 0.2; done; kill $!"""
        launch(transport, 4, "sh", "-c", script, "sh", HANGS, "absent", mca=QUICK | {"pml_shmfifo_stall_timeout": 1}, timeout=30)
        self.assertNotIn("healthy", seen.read_text())
        return re.sub(r"\s+", " ", seen.read_text())

    def test_inspect_tells_the_same_story(self):
        text = self.inspect("pml", "has not begun")
        self.says(text, "No progress for", "rank 3 has been outside MPI since MPI_Barrier", line("total"), "which rank 3 has not begun")

    def test_inspect_does_not_call_a_stalled_job_healthy_over_the_btl(self):
        self.says(self.inspect("btl", "No progress"), "rank 3 has been outside the library")


class TwoMachines(AnyJob, unittest.TestCase):
    WAY = "across_machines"

    def launch(self, *program, **how):
        return launch_on_two_hosts("site", *program, **how)

    def test_a_rank_in_the_hosts_receives_has_their_sources_and_tags(self):
        self.says(
            self.ends("astray"),
            f"rank 3 MPI_Waitall(a receive, source 0, tag 7, {WORLD}) {line('receives', 'astray')}",
            f"request 1 (a receive, source 1, tag 8, {WORLD})",
            "There is a cycle: rank 0 waits for rank 3, rank 3 for rank 0.",
        )

    def test_either_machine_reports_that_the_other_does_not_answer(self):
        for half, number, silent, waiting in (("first", 1, "0 and 1", "2 and 3"), ("second", 2, "2 and 3", "0 and 1")):
            with self.subTest(half):
                text = self.ends("frozen", half)
                self.assertRegex(text, rf"The machine shmfifo-\d+-{number} does not answer, so nothing is known of ranks {silent}\.")
                self.assertIn(f"ranks {waiting} MPI_Allreduce({WORLD})", text)

    def test_a_job_whose_watchdogs_cannot_reach_each_other_is_never_ended(self):
        # These addresses lead nowhere, and crowd the cable's out of each machine's contact.
        decoys = "for n in $(seq 12); do ip address add 198.51.100.$n/32 dev lo; done"
        result = self.launch(HANGS, "trickle", 6, mca=ABORTS, first=decoys, timeout=30)
        self.assertEqual(result.code, 0, result)
        self.assertIn("a machine has never been reached", only_report(result))

    def test_the_port_tells_a_caller_without_the_secret_nothing(self):
        heard = scratch() / "heard"
        ask = f"""
            [ $OMPI_COMM_WORLD_RANK = 0 ] || exec "$@"
            "$@" & until grep -qs shmfifo-listen /proc/$!/task/*/comm; do sleep 0.05; done
            for port in $(ss -Hltnp | grep "pid=$!," | grep -o '0.0.0.0:[0-9]\\+' | cut -d: -f2); do
                (printf '0123456789abcdef"Accounts"\\n' >&3; timeout 1 cat <&3 | wc -c >>{heard}) 3<>/dev/tcp/127.0.0.1/$port
            done; wait $!"""
        # UCX's transport, unlike Open MPI's own, opens no port on every address.
        mca = ABORTS | {"pml": "ucx,shmfifo", "pml_ucx_tls": "any", "pml_ucx_devices": "any", "btl": "self"}
        ucx = ("-x", "UCX_TLS=tcp,self,sm", "-x", "UCX_NET_DEVICES=cable")
        result = self.launch(*ucx, "bash", "-c", ask, "bash", HANGS, "trickle", 1, mca=mca, timeout=30)
        self.assertEqual((result.code, heard.read_text()), (0, "8\n"), result)


class Crowd(unittest.TestCase):
    def test_256_ranks_on_two_machines_get_one_short_report(self):
        mca = ABORTS | {"pml_shmfifo_hang_timeout": 2}
        text = only_report(launch_on_two_hosts("site", HANGS, "absent", each=128, mca=mca, timeout=300))
        self.assertIn(f"ranks 0 to 254 MPI_Allreduce({WORLD})", text)
        self.assertLessEqual(text.count("\n"), 40)


class Python(unittest.TestCase):
    """Debian's interpreter for 4.1, and a later one from conda-forge for 5.0."""

    @classmethod
    def setUpClass(cls):
        cls.python = "/usr/bin/python3" if SERIES == "4.1" else BUILD.parent / "h5py/bin/python"
        if not os.path.exists(cls.python):
            packages = ("python=3.13", "openmpi=5.0", "mpi4py", "h5py=*=mpi_openmpi*")
            subprocess.run(["micromamba", "create", "-qy", "-p", BUILD.parent / "h5py", "-c", "conda-forge", *packages], check=True)
        assert execute([cls.python, "-c", "import h5py, mpi4py"]).code == 0, "install python3-h5py-mpi and python3-mpi4py"

    def report(self, *arguments):
        result = launch("site", 4, self.python, "reports/skips.py", *arguments, mca=ABORTS | {"pml_shmfifo_hang_timeout": 2})
        self.assertNotEqual(result.code, 0, result)
        text = only_report(result)
        self.assertIn(f"(source 0, tag 9, {WORLD}) {place('astray', 'main', 'skips.py')}", text)
        return text

    def test_a_skipped_collective_has_its_python_lines(self):
        self.assertIn(f"{place('total', file='skips.py')}\n called from {place('skipped', 'main', 'skips.py')}", self.report())

    def test_closing_a_parallel_hdf5_file_has_its_python_line(self):
        self.assertRegex(self.report(scratch() / "field.h5"), rf"ranks 0 to 2 MPI_.* H5\w+ at .*\n.*{place('close', 'main', 'skips.py')}")
