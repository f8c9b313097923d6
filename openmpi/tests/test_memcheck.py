"""Valgrind's memcheck reports nothing false over the PML."""

import unittest

from harness import BUILD, run


class Memcheck(unittest.TestCase):
    def is_clean(self, *arguments):
        result = run("pml", 2, "valgrind", "-q", BUILD / "memcheck", *arguments, timeout=300)
        self.assertEqual(result.out, "0 errors\n" * 2, result)

    def test_memcheck_sees_received_bytes_as_initialised(self):
        self.is_clean()

    def test_memcheck_lets_uninitialised_padding_be_sent(self):
        self.is_clean("padded")
