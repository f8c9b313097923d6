"""Two hosts, which are network namespaces joined by one cable. They need root."""

import atexit
import functools
import os
import shlex
import subprocess

from harness import MPIRUN, SERIES, execute, options, scratch

HOSTS = {f"shmfifo-{os.getpid()}-{n}": f"192.0.2.{n}" for n in (1, 2)}
NETWORK = "192.0.2.0/24"

# Takes the place of ssh. Open MPI tells hosts apart by name, so each gets its own.
AGENT = """\
#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host && ${FIRST:-:} && $*"
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@functools.cache
def agent():
    """Makes the hosts, and returns the program that runs a command on one."""
    for host in HOSTS:
        ip(f"netns add {host}")
        atexit.register(ip, f"netns delete {host}")
    first, second = HOSTS
    ip(f"link add cable netns {first} type veth peer name cable netns {second}")
    for host, address in HOSTS.items():
        ip(f"-n {host} address add {address}/24 dev cable")
        ip(f"-n {host} link set cable up")
        ip(f"-n {host} link set lo up")
    path = scratch() / "agent"
    path.write_text(AGENT)
    path.chmod(0o755)
    return path


def command(transport, *program, mca=None, each=2):
    """The words that start a job with `each` ranks on each host."""
    launcher = {"plm_rsh_agent" if SERIES == "4.1" else "plm_ssh_agent": agent(), "oob_tcp_if_include": NETWORK}
    # The hosts have no name service.
    mca = launcher | {"btl_tcp_if_include": NETWORK, "if_base_do_not_resolve": 1} | (mca or {})
    hosts = ",".join(f"{host}:{each}" for host in HOSTS)
    mpirun = [MPIRUN, "--bind-to", "none", "--host", hosts, "-n", 2 * each, *options(transport, mca), *program]
    return [agent(), next(iter(HOSTS)), shlex.join(map(str, mpirun))]


def launch(transport, *program, mca=None, each=2, first="", **how):
    """Runs a job, which may fail. Each host runs the shell command `first` beforehand."""
    return execute(command(transport, *program, mca=mca, each=each), env={"FIRST": first}, **how)
