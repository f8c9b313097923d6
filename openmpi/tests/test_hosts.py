"""Jobs across two hosts, most with two ranks on each. They need root."""

import re
import unittest

from harness import BUILD, LAUNCHER, SERIES, VADER, scratch
from harness import launch_on_two_hosts as launch
from stalls import warnings

PROGRAM, PRESSURE = BUILD / "site", BUILD / "pressure"
ALL = {0, 1, 2, 3}
# Open MPI's TCP drops a connection, with a warning, if one thread accepts it while another is adding that peer.
ADD_PEERS_IN_INIT = {"mpi_add_procs_cutoff": 1024}
BESIDE_UCX = {"pml": "ucx,shmfifo", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
OVER_CABLE = ("-x", "UCX_TLS=tcp,self,sm", "-x", "UCX_NET_DEVICES=cable")


class TwoHosts(unittest.TestCase):
    def finishes(self, *program, transport="site", **how):
        result = launch(transport, *program, **how)
        self.assertEqual(result.code, 0, result)
        return result

    def passes(self, *program, **how):
        result = self.finishes(*program, **how)
        self.assertEqual((result.out, warnings(result)), ("passed\n", []), result)
        return result

    def test_the_btl_carries_what_stays_on_a_host_and_tcp_the_rest(self):
        for transport, mca in (("btl", {"btl": "self,shmfifo,tcp"}), ("site", {})):
            result = self.passes(PROGRAM, "single", "machines", transport=transport, mca=mca | {"btl_base_verbose": 1})
            self.assertEqual(result.senders("btl"), ALL, result)
            self.assertEqual(result.err.count("among 2 local ranks"), 4, result)
            choice = r"\[shmfifo-\d+-(\d):\d+\] mca: bml: Using (shmfifo|tcp) btl for send to \[\[\d+,1\],(\d)\]"
            expected = {(str(host), "shmfifo" if rank // 2 + 1 == host else "tcp", str(rank)) for host in (1, 2) for rank in ALL}
            self.assertEqual(set(re.findall(choice, result.err)), expected)

    def test_the_btl_moves_long_messages_through_the_pmls_endpoint(self):
        for case in (("threads",), ("fitful", "refusing"), ("unread",), ("truncated",)):
            with self.subTest(case):
                result = self.finishes(BUILD / "overlap", case[0], scratch(), *case[1:])
                self.assertEqual((result.out.count("passed"), warnings(result)), (4, []), result)
                self.assertLessEqual({0, 1}, result.senders("btl"), result)

    def test_long_sends_that_are_never_received_do_not_hold_up_the_end(self):
        result = self.finishes("env", "OMPI_MPI_THREAD_LEVEL=3", BUILD / "misuse", "leftovers")
        self.assertEqual(warnings(result), [])

    def test_a_connection_that_its_peer_has_reset_kills_no_rank_at_the_end(self):
        result = self.finishes(BUILD / "misuse", "too-late", mca={"async_mpi_finalize": 1})
        self.assertEqual(warnings(result), [])

    def test_a_death_is_left_to_the_launcher_or_else_has_the_ranks_number_in_the_job(self):
        job = ("site", BUILD / "mistakes", "single", "last_exits")
        ended = launch(*job, mca={"odls_base_sigkill_timeout": 1})
        self.assertNotEqual(ended.code, 0, ended)
        self.assertNotIn("shmfifo: ", ended.err)
        left = launch(*job, mca={f"{LAUNCHER}_allowed_exit_without_sync": 1})
        self.assertRegex(left.err, r"shmfifo: rank 2: rank 3 \(process \d+\) died")

    def test_collectives_combine_on_each_host_and_are_right(self):
        # Open MPI 5's HAN, which would take the long allgathers, gets some with derived types wrong.
        mca = {"coll": "^han"}
        self.passes(BUILD / "collectives", "seeded", 300, each=3, mca=mca)
        self.passes(BUILD / "collectives", "seeded", 60, "threads", mca=mca | ADD_PEERS_IN_INIT)
        self.passes(BUILD / "collectives", "seeded", 20, each=1, mca=mca)

    def test_ranks_of_one_host_that_disagree_in_a_collective_are_told_so(self):
        told = self.finishes(BUILD / "collectives", "operations").err
        self.assertRegex(told, r"ranks disagree on the operation.*\n.*MPI_Allreduce\(MPI_COMM_WORLD\)")

    def test_the_pml_declines_and_says_why(self):
        result = launch("site", PRESSURE, "funnel", 10, mca={"pml": "shmfifo"})
        self.assertNotEqual(result.code, 0)
        self.assertIn("the PML declines, because only 2 of the job's 4 ranks are on", result.err)

    def test_the_pml_carries_each_hosts_own_communicator_beside_the_others(self):
        self.assertEqual(self.passes(PROGRAM, "multiple", "machines", mca=ADD_PEERS_IN_INIT).senders("pml"), ALL)

    def test_it_does_so_beside_ucx(self):
        result = self.passes(*OVER_CABLE, PROGRAM, "single", "machines", mca=BESIDE_UCX)
        self.assertEqual((result.senders("pml"), result.senders("btl")), (ALL, set()), result)
        self.assertLessEqual(float(self.finishes(*OVER_CABLE, PRESSURE, "incast", 20000, mca=BESIDE_UCX).out.split()[-2]), 32)

    @unittest.skipIf(SERIES != "4.1", "its UCX has a lock of its own, which a preloaded library cannot make busy")
    def test_our_threads_cannot_deadlock_in_ucxs_memory_hook(self):
        colliding = ("-x", f"LD_PRELOAD={BUILD / 'other_unmapper.so'}", "-x", "UCX_MEM_MMAP_HOOK_MODE=reloc")
        result = self.passes(*OVER_CABLE, *colliding, PROGRAM, "single", "machines", mca=BESIDE_UCX)
        self.assertIn("the hook finds its table locked", result.err)

    def test_windows_and_files_work(self):
        # Debian leaves out the one way that Open MPI 4.1 has for windows over TCP.
        self.passes(PROGRAM, "single", "windows", mca={"osc": "^ucx"} if SERIES == "4.1" else {})
        self.passes(PROGRAM, "multiple", "local_windows", mca=ADD_PEERS_IN_INIT)
        self.passes(PROGRAM, "single", "files", cwd=scratch())

    def test_the_btl_stays_out_if_the_hosts_eager_limit_is_higher(self):
        mca = {f"btl_{VADER}_{name}": 131072 for name in ("eager_limit", "max_send_size")}
        self.assertEqual(self.passes(PROGRAM, "single", "head_on", mca=mca).senders("btl"), set())

    def test_a_flood_is_held_back(self):
        for pattern in (("incast", 40000), ("collectives", 100000, 8)):
            result = self.finishes(PRESSURE, *pattern)
            self.assertLessEqual(float(result.out.split()[-2]), 32, result)
            self.assertEqual(warnings(result), [])

    def test_a_safe_program_is_not_held_back(self):
        self.passes(PROGRAM, "single", "one_at_a_time", mca={"pml_shmfifo_budget": 0})

    def test_programs_that_rely_on_buffering_are_lent_what_they_need_in_silence(self):
        # At the pace of a flood, this budget would outlast the watchdog.
        mca = {"pml_shmfifo_budget": "1M"}
        self.assertEqual(warnings(self.finishes(PRESSURE, "headon", 30000, mca=mca)), [])
        for case in ("before_barrier", "before_other"):
            self.passes(PROGRAM, "single", case, mca=mca, timeout=18)

    def test_a_rank_that_has_it_off_is_flooded_as_over_stock(self):
        script = '[ $OMPI_COMM_WORLD_RANK != 0 ] || export OMPI_MCA_pml_shmfifo_enable=0; exec "$@"'
        result = self.finishes("sh", "-c", script, "sh", PROGRAM, "single", "before_other", each=1)
        self.assertEqual((result.out, result.senders("pml")), ("passed\n", set()), result)

    def test_either_host_may_have_it_off(self):
        for host, others in enumerate([{2, 3}, {0, 1}]):
            script = f'[ $((OMPI_COMM_WORLD_RANK / 2)) != {host} ] || export OMPI_MCA_pml_shmfifo_enable=0; exec "$@"'
            result = self.passes("sh", "-c", script, "sh", PROGRAM, "single", "machines", timeout=20)
            self.assertEqual(result.senders("pml"), others, result)

    def test_a_host_that_cannot_start_leaves_the_other_in_peace(self):
        script = '[ $OMPI_COMM_WORLD_RANK != 3 ] || export SHMFIFO_WAIT=never; exec "$@"'
        result = self.finishes("sh", "-c", script, "sh", PROGRAM, "single", "machines")
        self.assertEqual((result.senders("pml"), result.senders("btl"), len(warnings(result))), ({0, 1}, {0, 1}, 1), result)

    def test_a_job_whose_hosts_all_lack_room_gets_one_warning(self):
        small = scratch()
        mount = f"mount -t tmpfs -o size=16k small {small}"
        result = self.finishes(PROGRAM, "single", "machines", mca={"pml_shmfifo_dir": small}, first=mount)
        (warning,) = warnings(result)
        self.assertIn(str(small), warning)
        self.assertEqual(result.senders("pml"), set())
