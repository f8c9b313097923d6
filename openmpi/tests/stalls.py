"""What the PML says of jobs that stall."""

import re

WARNING = r"(?m)^shmfifo: warning:.*deadlock"
NO_PROGRESS = r"(?m)^shmfifo: warning:.*no progress"
# Without this, mpirun lingers for seconds over a job that is ended early.
QUICK = {"odls_base_sigkill_timeout": 0}
IMPATIENT = QUICK | {"pml_shmfifo_stall_timeout": "100ms"}


def warnings(result):
    return re.findall(r"shmfifo: warning: (.*)", result.err)


def loans(result):
    """The most that each rank lent."""
    return [int(n) for n in re.findall(r"lent at most (\d+)", result.err)]


def assert_warned(result, warning=WARNING):
    """The job, launched with `until=warning`, gave that warning and then hung on."""
    assert re.search(warning, result.err), result
    assert re.search(r"(?m)^  ranks? \d.* MPI_\w+\(", result.err), result
    assert result.stopped, result
    assert "MPI_ABORT" not in result.err, result
