"""A long receive ends without its sender, and with it where the kernel cannot help."""

import functools
import re
import unittest

from harness import BUILD, launch, run, scratch

OVERLAP = BUILD / "overlap"
SMALLEST = {
    "btl_shmfifo_free_list_limit": 1,
    "btl_shmfifo_fragment_size": "1k",
    "btl_shmfifo_pool_size": "1k",
}
# The bytes that the cases "away" and "returning" send.
AWAY_BYTES = 65537 + 98304 + 300001 + (3 << 20) + 5
RETURNING_BYTES = 8 << 20


def passes(case, *kernel, prefix=(), **how):
    """Runs a case over the BTL, and gives the bytes that the kernel read for it."""
    result = run("btl", 2, *prefix, OVERLAP, case, scratch(), *kernel, **how)
    read = re.findall(r"passed, and read (\d+) bytes with the kernel", result.out)
    assert len(read) == 2, result
    return sum(map(int, read))


@functools.cache
def kernel_allows_reads():
    return launch("btl", 2, OVERLAP, "allowed", scratch()).code == 0


def at_both_sizes(test):
    """Runs a test with the default segment and with the smallest."""

    @functools.wraps(test)
    def both(self):
        for name, mca in (("default", {}), ("smallest", SMALLEST)):
            with self.subTest(name):
                test(self, mca)

    return both


class OverlapWithTheKernel(unittest.TestCase):
    def setUp(self):
        if not kernel_allows_reads():
            self.skipTest("this machine refuses process_vm_readv between ranks")

    @at_both_sizes
    def test_a_receive_ends_while_its_sender_is_away(self, mca):
        self.assertEqual(passes("away", mca=mca), AWAY_BYTES)

    def test_it_does_so_beside_other_btls(self):
        for others in ("tcp", "vader", "vader,tcp"):
            with self.subTest(others):
                self.assertEqual(passes("away", mca={"btl": f"self,shmfifo,{others}"}), AWAY_BYTES)

    def test_receives_end_in_any_order_while_their_sender_is_away(self):
        passes("reversed")

    @at_both_sizes
    def test_a_send_ends_though_its_receiver_finalizes_without_waiting(self, mca):
        passes("away", mca=mca | {"async_mpi_finalize": 1})

    @at_both_sizes
    def test_a_sender_that_returns_in_mid_transfer_shares_the_copying(self, mca):
        self.assertIn(passes("returning", mca=mca), range(1, RETURNING_BYTES))

    @at_both_sizes
    def test_a_short_receive_is_truncated_and_nothing_beyond_it_is_written(self, mca):
        passes("truncated", mca=mca)

    @at_both_sizes
    def test_nothing_is_kept_from_a_process_that_has_replaced_the_sender(self, mca):
        passes("returning", "replaced", mca=mca)

    def test_messages_that_ob1_moves_after_all_leave_nothing_behind(self):
        self.assertEqual(passes("unread"), AWAY_BYTES)

    def test_the_parameter_overrides_the_variable(self):
        passes("away", mca={"btl_shmfifo_kernel_copy": "on"}, env={"SHMFIFO_KERNEL_COPY": "off"})


class OverlapWhateverTheKernelDoes(unittest.TestCase):
    @at_both_sizes
    def test_ranks_that_come_and_go_exchange_messages(self, mca):
        for case in ("fitful", "threads", "other-ways"):
            for kernel in ((), ("refusing",), ("stranger",)):
                with self.subTest(case=case, kernel=kernel):
                    passes(case, *kernel, mca=mca)

    def test_a_receiver_that_cannot_read_stops_trying_and_gets_the_bytes_from_its_sender(self):
        for kernel in ("refusing", "stranger"):
            with self.subTest(kernel):
                self.assertEqual(passes("returning", kernel), 0)

    def test_nothing_is_read_if_either_rank_has_the_kernel_copy_off(self):
        for rank in (0, 1):
            with self.subTest(rank=rank):
                script = f'[ $OMPI_COMM_WORLD_RANK != {rank} ] || export OMPI_MCA_btl_shmfifo_kernel_copy=off; exec "$@"'
                self.assertEqual(passes("fitful", prefix=("sh", "-c", script, "sh")), 0)

    def test_no_heap_grows_with_the_number_of_messages(self):
        passes("repeated")


class OverlapOverThePml(unittest.TestCase):
    def passes(self, case, *kernel):
        # In some cases the receiver sends nothing, which `run` would refuse.
        result = launch("pml", 2, OVERLAP, case, scratch(), *kernel)
        self.assertEqual((result.code, result.out.count("passed")), (0, 2), result)
        self.assertIn(1, result.senders("pml"), result)

    def test_receives_end_while_their_sender_is_away(self):
        if not kernel_allows_reads():
            self.skipTest("this machine refuses process_vm_readv between ranks")
        for case in ("away", "reversed", "truncated"):
            with self.subTest(case):
                self.passes(case)

    def test_ranks_that_come_and_go_exchange_messages_whatever_the_kernel_does(self):
        for case in ("fitful", "threads", "other-ways"):
            for kernel in ((), ("refusing",), ("stranger",)):
                with self.subTest(case=case, kernel=kernel):
                    self.passes(case, *kernel)
