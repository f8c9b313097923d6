"""Inputs for real MPI applications, and checks of their results.

Each module has two functions. `prepare` writes the input for so many ranks into a directory, and returns the command.
`check` reads what the command left, raises `WrongResult` if that is wrong, and returns any further rows to print.
The tests in openmpi/tests use some of them too.
"""


class WrongResult(Exception):
    """An application ran to its end, but its answer is not the right one."""


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise WrongResult(complaint)
