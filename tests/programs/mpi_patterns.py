"""`mpi_patterns.py PATTERN`, under mpirun with four ranks. Rank 2 is 100 ms late in every step."""

import sys
import time

import numpy as np
from mpi4py import MPI

import nvtxbridge

world = MPI.COMM_WORLD
rank, left, right = world.rank, (world.rank - 1) % world.size, (world.rank + 1) % world.size
pair = world.Split(rank // 2)
given, taken = np.zeros((2, 128))
persistent = [world.Recv_init(taken, left), world.Send_init(given, right)]


def subgroups():
    pair.Allreduce(MPI.IN_PLACE, given)
    world.Barrier()
    world.Allgather(MPI.IN_PLACE, np.zeros((world.size, 5), np.int8))


def ring():
    world.Sendrecv(given, right, recvbuf=taken, source=left)


def nonblocking():
    MPI.Request.Waitall([world.Irecv(taken, left), world.Isend(given, right)])
    world.Iallreduce(given, taken).Wait()


def started():
    MPI.Prequest.Startall(persistent)
    MPI.Request.Waitall(persistent)


def any_source():
    MPI.Request.Waitall([world.Irecv(taken, MPI.ANY_SOURCE), world.Isend(given, right)])


def prepare():
    time.sleep(0.102 if rank == 2 else 0.002)


for _ in range(30):
    with nvtxbridge.region("step"):
        prepare()
        globals()[sys.argv[1]]()
