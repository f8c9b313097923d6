"""A job across two hosts, which are network namespaces joined by one cable. It needs root."""

import os
import re
import subprocess
import unittest

from harness import BUILD, MPIRUN, execute, options, scratch
from hpcc import check_hpcc, prepare_hpcc

HOSTS = {f"shmfifo-{os.getpid()}-{n}": f"192.0.2.{n}" for n in (1, 2)}
NETWORK = "192.0.2.0/24"

# Takes the place of ssh. Open MPI tells hosts apart by name, so each gets its own.
AGENT = """\
#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host && $*"
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class TwoHosts(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        for host in HOSTS:
            ip(f"netns add {host}")
            cls.addClassCleanup(ip, f"netns delete {host}")
        first, second = HOSTS
        ip(f"link add cable netns {first} type veth peer name cable netns {second}")
        for host, address in HOSTS.items():
            ip(f"-n {host} address add {address}/24 dev cable")
            ip(f"-n {host} link set cable up")
            ip(f"-n {host} link set lo up")
        cls.agent = scratch() / "agent"
        cls.agent.write_text(AGENT)
        cls.agent.chmod(0o755)

    def launch(self, transport, *program, mca=None, **how):
        mca = (mca or {}) | {
            "plm_rsh_agent": self.agent,
            "oob_tcp_if_include": NETWORK,
            "btl_tcp_if_include": NETWORK,
            # The hosts have no name service.
            "if_base_do_not_resolve": 1,
        }
        hosts = ",".join(f"{host}:2" for host in HOSTS)
        mpirun = [MPIRUN, "--bind-to", "none", "--host", hosts, "-n", 4, *options(transport, mca)]
        return execute([self.agent, next(iter(HOSTS)), *mpirun, *program], **how)

    def test_hpcc_uses_the_btl_within_a_host_and_tcp_between(self):
        directory = prepare_hpcc()
        mca = {"btl": "self,shmfifo,tcp", "btl_base_verbose": 1}
        result = self.launch("btl", "hpcc", mca=mca, cwd=directory, timeout=300)
        self.assertEqual(result.code, 0, result)
        check_hpcc(directory)
        self.assertEqual(result.senders("btl"), {0, 1, 2, 3}, result)
        self.assertEqual(result.err.count("among 2 local ranks"), 4, result)
        choice = r"\[shmfifo-\d+-(\d):\d+\] mca: bml: Using (\w+) btl for send to \[\[\d+,1\],(\d)\]"
        routes = {route for route in re.findall(choice, result.err) if route[1] != "self"}
        expected = {
            (str(host), "shmfifo" if rank // 2 + 1 == host else "tcp", str(rank))
            for host in (1, 2)
            for rank in range(4)
        }
        self.assertEqual(routes, expected)

    def test_the_pml_declines_and_says_why(self):
        result = self.launch("pml", BUILD / "pressure", "funnel", 10)
        self.assertNotEqual(result.code, 0)
        self.assertIn("the PML declines, because only 2 of the job's 4 ranks are on", result.err)
