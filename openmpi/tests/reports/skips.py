"""Usage: skips.py [FILE]. The last rank skips a collective: a sum, or the closing of a parallel HDF5 file."""

import importlib
import sys
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def total(value):
    return world.allreduce(value)  # total


def keep_busy():
    while True:
        sum(range(1000))
        time.sleep(0.01)


def main():
    # Once there has been a second interpreter, Python no longer says whether a thread has its lock.
    importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters").create()
    threading.Thread(target=keep_busy, daemon=True).start()
    if len(sys.argv) > 1:
        import h5py

        file = h5py.File(sys.argv[1], "w", driver="mpio", comm=world)
        file.create_dataset("field", (world.size,))[world.rank] = 1
        if world.rank < world.size - 1:
            file.close()  # close
    elif world.rank < world.size - 1:
        total(1)  # skipped
    world.recv(source=0, tag=9)  # astray


main()
