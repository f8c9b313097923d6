"""Debian's binaries run as they are."""

import unittest

from harness import launch_on_two_hosts, over_both, run, scratch
from hpcc import check_hpcc, prepare_hpcc
from programs import abyss


def assemble(transport):
    directory = scratch()
    run(transport, 4, *abyss.prepare(directory, 4), cwd=directory, timeout=120)
    abyss.check(directory)
    return abyss.contigs(directory)


class Applications(unittest.TestCase):
    @over_both
    def test_netpipe_finds_every_byte_intact(self, component):
        # Plain, with receives posted ahead, and synchronous.
        for mode in ([], ["-a"], ["-S"]):
            arguments = ["-i", "-n", 20, "-u", 8 << 20, *mode]
            result = run(component, 2, "NPopenmpi", *arguments, cwd=scratch())
            output = result.out + result.err
            self.assertGreater(output.count("Integrity check passed"), 35, result)
            self.assertNotIn("failed", output)

    @over_both
    def test_hpcc_succeeds(self, component):
        directory = prepare_hpcc()
        run(component, 4, "hpcc", cwd=directory, timeout=300)
        check_hpcc(directory)

    def test_hpcc_succeeds_across_two_hosts(self):
        for transport, mca in (("btl", {"btl": "self,shmfifo,tcp"}), ("site", {})):
            directory = prepare_hpcc()
            result = launch_on_two_hosts(transport, "hpcc", mca=mca, cwd=directory, timeout=300)
            self.assertEqual((result.code, result.senders("btl")), (0, {0, 1, 2, 3}), result)
            check_hpcc(directory)

    def test_abyss_assembles_the_same_contigs_as_over_vader(self):
        expected = assemble("vader")
        for component in ("btl", "pml"):
            with self.subTest(component):
                self.assertTrue(assemble(component) == expected, "the contigs differ")
