"""Runs MPI jobs against a scratch installation, under a watchdog."""

import atexit
import functools
import os
import re
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The Makefile sets these.
BUILD, SERIES, IS_SITE = ROOT / os.environ["BUILD"], os.environ["SERIES"], os.environ["SITE"] == "on"


def tool(name):
    """Debian's name comes first, since the plain one may be another MPI's."""
    path = f"{os.environ['ROOT']}/bin/{name}"
    return shutil.which(f"{path}.openmpi") or path


MPIRUN, OMPI_INFO = tool("mpirun"), tool("ompi_info")
# Open MPI's own BTL for shared memory.
VADER = "vader" if SERIES == "4.1" else "sm"
# How the names of the launcher's own parameters start.
LAUNCHER = "orte" if SERIES == "4.1" else "prte"

COMPONENTS = ("btl", "pml")
SELECTION = {
    "btl": {"pml": "ob1", "btl": "self,shmfifo"},
    "pml": {"pml_shmfifo_enable": "on"} if IS_SITE else {"pml": "shmfifo", "btl": "self"},
    "site": {"pml_shmfifo_enable": "on"},
    "vader": {"pml": "ob1", "btl": f"self,{VADER}"},
    "default": {},
}


def windows_by_messages(component):
    """The parameters with which one-sided calls travel as messages."""
    if SERIES == "4.1":
        return {"osc": "sm,pt2pt"}
    return {"osc": "sm,rdma", "btl": "self,shmfifo" if component == "btl" else "self,tcp"}


def scratch():
    directory = tempfile.mkdtemp(prefix="shmfifo-test-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def make(*arguments):
    """It builds for the Open MPI under test, whose variables are in the environment."""
    command = ["make", "-s", "-C", ROOT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@functools.cache
def environment():
    """That of a user whose home holds nothing but the components."""
    home = scratch()
    if prebuilt := os.environ.get("PREBUILT"):
        shutil.copytree(prebuilt, home / ".openmpi/components")
    else:
        installed = make("install", f"PREFIX={home}/.openmpi")
        assert installed.returncode == 0, installed.stderr
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("OMPI_", "SHMFIFO_"))}
    return kept | {
        "HOME": str(home),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMP_NUM_THREADS": "1",
        # The mpicc of conda-forge names a compiler that comes in another package.
        "OMPI_CC": "gcc",
        # Where UCX is linked in, its default way adds 0.4 s to each start.
        "UCX_MEM_MMAP_HOOK_MODE": "reloc",
        "PATH": f"{Path(OMPI_INFO).parent}:{kept['PATH']}",
    }


def copy_of_home():
    """That user's home, for a test to add files to."""
    return shutil.copytree(environment()["HOME"], scratch() / "home")


@dataclass
class Result:
    code: int
    out: str
    err: str
    # Whether the job was still running when the test ended it.
    stopped: bool = False

    def __str__(self):
        return f"exit code {self.code}\n{self.out[-4000:]}\n{self.err[-4000:]}"

    def senders(self, component):
        """The ranks that report having sent something, or taken part in a collective, through the component."""
        return {int(n) for n in re.findall(rf"shmfifo {component}: rank (\d+) sent (?:0 messages, began )?[1-9]", self.err)}


# When one rank fails in MPI_Init, mpirun kills the others. If one of those was still connecting, PMIx 5.0.8
# prints this and deadlocks in PMIx_server_finalize. It does so with no shmfifo too, as for `--mca pml nosuch`.
LAUNCHER_IS_STUCK = r"PMIX_ERR_UNREACH in file \S*ptl_base_connection_hdlr"
# While Open MPI 5's mpirun ends a failed job on two hosts, a rank may abort with this as its peer goes. Now and then
# mpirun then waits for ever, though every rank has gone. It does so with no shmfifo too.
LAUNCHER_MAY_LINGER = "An error occurred in Socket closed"


def watch(process, timeout, until):
    """The output of a process, or None if it outlives by a moment an error line that matches `until`."""
    deadline, matched, is_stuck = time.monotonic() + timeout, False, False
    while True:
        try:
            return process.communicate(timeout=2 if is_stuck or not until else 0.3 if matched else 0.05)
        except subprocess.TimeoutExpired as running:
            if is_stuck:
                process.kill()
                return process.communicate(timeout=10)
            if matched:
                return None
            errors = (running.stderr or b"").decode(errors="replace")
            matched, is_stuck = until and re.search(until, errors), re.search(LAUNCHER_IS_STUCK, errors)
            if not matched and time.monotonic() > deadline:
                raise


def stop(process):
    # Asked politely, mpirun ends its ranks too.
    process.terminate()
    try:
        out, err = process.communicate(timeout=10)
    except subprocess.TimeoutExpired:
        process.kill()
        out = err = ""
    return Result(process.returncode, out, err, stopped=True)


def execute(command, *, timeout=60, until=None, env=None, cwd=None):
    with subprocess.Popen(
        [str(word) for word in command],
        env=environment() | (env or {}),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            output = watch(process, timeout, until)
        except subprocess.TimeoutExpired:
            stopped = stop(process)
            if LAUNCHER_MAY_LINGER in stopped.err:
                return stopped
            raise AssertionError(f"{command} hung for {timeout} s: {stopped}") from None
        return Result(process.returncode, *output) if output else stop(process)


def options(transport, mca=None):
    parameters = {
        "btl_tcp_if_include": "lo",
        # Open MPI cannot know that threads, other jobs or other test hosts want the CPUs too.
        "mpi_yield_when_idle": 1,
        "btl_shmfifo_report": 1,
        "pml_shmfifo_report": 1,
    }
    if SERIES == "4.1":
        # Later launchers refuse to have only the loopback.
        parameters["oob_tcp_if_include"] = "lo"
    parameters |= SELECTION[transport] | (mca or {})
    return [word for pair in parameters.items() if pair[1] is not None for word in ("--mca", *pair)]


def launch(transport, ranks, *program, mca=None, **how):
    """Runs a job, which may fail."""
    # Unbound, so that a rank's threads, and two jobs at once, can use every CPU.
    mpirun = [MPIRUN, "--oversubscribe", "--bind-to", "none", "-n", ranks]
    return execute([*mpirun, *options(transport, mca), *program], **how)


def launch_on_two_hosts(transport, *program, mca=None, each=2, first="", **how):
    """The same with `each` ranks on each host, which first runs the shell command `first`."""
    given = options(transport, (mca or {}) | {"btl_tcp_if_include": None, "oob_tcp_if_include": None})
    return execute([ROOT.parent / "benches/mpi/two-hosts", each, MPIRUN, *given, *program], env={"FIRST": first}, **how)


def run(transport, ranks, *program, **how):
    """Runs a job that must succeed, with every rank sending through our component and no other."""
    result = launch(transport, ranks, *program, **how)
    assert result.code == 0, result
    for component in COMPONENTS:
        expected = set(range(ranks)) if component == transport.replace("site", "pml") else set()
        assert result.senders(component) == expected, result
    return result


def over_both(test):
    """Runs a test once for each component, or only for the site mode if that stands in for the PML."""

    @functools.wraps(test)
    def both(self):
        for component in ("pml",) if IS_SITE else COMPONENTS:
            with self.subTest(component):
                test(self, component)

    return both
