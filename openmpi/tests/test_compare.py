"""`shmfifo compare` with the user's own command. `.ci/release` runs its fixed set, which needs an idle machine."""

import json
import os
import signal
import subprocess
import time
import unittest

from harness import BUILD, MPIRUN, environment, execute, scratch

COMPARE = (BUILD / "shmfifo", "compare")
JOB = ("--oversubscribe", "--mca", "mpi_yield_when_idle", 1, "-n", 2, BUILD / "pressure", "funnel", 1000)


class Compare(unittest.TestCase):
    def refused(self, reason, *words, **how):
        result = execute([*COMPARE, *words], **how)
        self.assertEqual((result.code, result.out), (1, ""), result)
        self.assertRegex(result.err, reason)

    def test_the_sides_take_turns_and_each_has_its_spread(self):
        log = scratch() / "log"
        script = f'echo $OMPI_MCA_pml_shmfifo_enable >>{log}; "$@"'
        result = execute([*COMPARE, "--rounds", 2, "--json", "sh", "-c", script, "sh", MPIRUN, *JOB])
        self.assertEqual(log.read_text().split(), ["off", "on", "on", "off"])
        [row] = json.loads(result.out)["sections"][0]["rows"]
        self.assertAlmostEqual(row["gain"], row["off"]["median"] / row["on"]["median"])
        self.assertLess(row["on"]["low"], row["on"]["high"])

    def test_a_job_whose_two_sides_would_be_the_same_is_refused(self):
        self.refused("did not use shmfifo .* `shmfifo doctor`", MPIRUN, *JOB, env={"HOME": str(scratch())})
        self.refused("used shmfifo when it was turned off", MPIRUN, "--mca", "pml", "shmfifo", *JOB)

    def test_a_command_that_fails_or_is_missing_is_named(self):
        self.refused("with shmfifo off, the job failed\n  no input", "sh", "-c", "echo no input >&2; exit 3")
        self.refused("cannot run `nosuch`", "nosuch")
        directory = scratch()
        self.refused("--compiler: cannot run `nosuch`", "--compiler", "nosuch", cwd=directory)
        self.assertEqual(list(directory.iterdir()), [])

    def test_an_interrupt_ends_the_job_too(self):
        sign = scratch() / "pid"
        script = f"echo $$ >{sign}.new; mv {sign}.new {sign}; exec sleep 30"
        with subprocess.Popen([*COMPARE, "sh", "-c", script], env=environment(), stderr=subprocess.PIPE, text=True) as command:
            while not sign.exists() and command.poll() is None:
                time.sleep(0.01)
            command.send_signal(signal.SIGINT)
            self.assertEqual(command.communicate(timeout=20)[1], "shmfifo: interrupted\n")
        self.assertRaises(ProcessLookupError, os.kill, int(sign.read_text()), 0)
