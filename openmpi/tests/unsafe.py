"""Usage: unsafe.py send_first|both_receive, on 2 ranks. It leaves mpi4py's defaults as they are."""

import sys

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
PEER = 1 - WORLD.rank
MESSAGES = 60000


def note(number):
    return b"%100d" % number


def send_first():
    for number in range(MESSAGES):
        WORLD.send(note(number), PEER)
    WORLD.barrier()
    for number in range(MESSAGES):
        assert WORLD.recv(source=PEER) == note(number)
    if WORLD.rank == 0:
        print("received", MESSAGES)


def both_receive():
    WORLD.send(WORLD.recv(source=PEER), PEER)


if __name__ == "__main__":
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    {"send_first": send_first, "both_receive": both_receive}[sys.argv[1]]()
