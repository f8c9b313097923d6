"""What only Open MPI 5 and later have: sessions, partitioned sends, fault tolerance and accelerators."""

import shutil
import unittest

from harness import BUILD, copy_of_home, execute, launch, over_both, run, scratch

PROGRAM = BUILD / "site"


class Five(unittest.TestCase):
    def test_a_program_that_begins_with_a_session_is_left_to_the_host_in_silence(self):
        result = launch("site", 2, PROGRAM, "single", "only_session")
        self.assertEqual((result.code, result.out), (0, "passed\n"), result)
        self.assertNotIn("shmfifo", result.err)

    def test_a_session_works_over_the_btl(self):
        self.assertEqual(run("btl", 2, PROGRAM, "single", "only_session").out, "passed\n")

    def test_a_later_session_goes_to_the_host_beside_our_communicators(self):
        self.assertEqual(run("site", 3, PROGRAM, "single", "later_session").out, "passed\n")

    def test_the_pml_alone_refuses_a_sessions_communicator(self):
        result = launch("site", 2, PROGRAM, "single", "only_session", mca={"pml": "shmfifo"})
        self.assertNotEqual(result.code, 0)
        self.assertIn("shmfifo - does not support MPI sessions", result.err)

    @over_both
    def test_partitions_move_while_their_sender_blocks(self, component):
        for level in ("single", "multiple"):
            self.assertEqual(run(component, 2, PROGRAM, level, "partitions").out, "passed\n")

    def test_calls_on_a_revoked_communicator_fail_as_over_stock(self):
        for transport in ("vader", "btl", "pml", "site"):
            with self.subTest(transport):
                self.assertEqual(run(transport, 4, PROGRAM, "single", "revoked").out, "passed\n")

    def test_the_pml_alone_refuses_fault_tolerance_and_the_site_mode_stays_out(self):
        tolerant = {"mpi_ft_enable": "true"}
        result = launch("site", 2, PROGRAM, "single", "before_barrier", mca=tolerant | {"pml": "shmfifo"})
        self.assertNotEqual(result.code, 0, result)
        self.assertRegex(result.err, "does not support fault tolerance: use .*pml_shmfifo_enable on")
        result = launch("site", 2, PROGRAM, "single", "before_barrier", mca=tolerant)
        self.assertEqual((result.code, result.out), (0, "passed\n"), result)
        self.assertNotIn("shmfifo", result.err)

    def test_doctor_sees_that_mpirun_hides_the_components(self):
        home = copy_of_home()
        (home / ".pmix").mkdir()
        (home / ".pmix/mca-params.conf").write_text(f"opal_mca_base_component_path = {scratch()}\n")
        verdict = " ".join(execute([BUILD / "shmfifo", "doctor"], env={"HOME": str(home)}).out.split())
        self.assertRegex(verdict, "mpirun hides them from the ranks.* Cure: remove the line")


class Accelerator(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        home = copy_of_home()
        shutil.copy(BUILD / "mca_accelerator_mock.so", home / ".openmpi/components")
        cls.env = {"HOME": str(home)}

    def launch(self, transport, place, mca=None):
        return launch(transport, 2, BUILD / "accelerated", place, mca={"btl": "self,tcp"} | (mca or {}), env=self.env)

    def test_the_site_mode_leaves_the_job_to_the_host_in_silence(self):
        result = self.launch("site", "device")
        self.assertEqual((result.code, result.out), (0, "passed\n"), result)
        self.assertNotIn("shmfifo", result.err)

    def test_the_btl_carries_its_buffers(self):
        result = self.launch("btl", "device", {"btl": "self,shmfifo"})
        self.assertEqual((result.out, result.senders("btl")), ("passed\n", {0, 1}), result)

    def test_the_pml_alone_refuses_its_buffers_and_carries_others(self):
        result = self.launch("site", "device", {"pml": "shmfifo"})
        self.assertRegex(result.err, "cannot reach a buffer on an accelerator: use .*pml_shmfifo_enable on")
        result = self.launch("site", "host", {"pml": "shmfifo"})
        self.assertEqual((result.out, result.senders("pml")), ("passed\n", {0, 1}), result)
