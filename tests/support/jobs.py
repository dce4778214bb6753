"""Writes the exports of a simulated job with NCCL, whose waits are known. Each rank has a clock of its own."""

import collections
import contextlib
import random
from pathlib import Path

from nvtxbridge.report import load
from support.exports import Export
from support.simulation import event, write_trace

US, MS = 1000, 1_000_000
_COMMUNICATOR = "NCCL communicator ID"


class Job:
    """Kernels and host code vary by 2%, as real ones do."""

    def __init__(self, ranks, has_payloads=True):
        self.ranks, self._has_payloads, self._chance = range(ranks), has_payloads, random.Random(ranks)
        self.exports, self.now = [Export() for _ in self.ranks], [MS] * ranks
        self._offsets = [self._chance.randrange(10**9) for _ in self.ranks]
        self._communicators, self._events = {}, [[] for _ in self.ranks]
        self.waited = collections.Counter()
        self.hidden = set()
        """The ranks of which nothing is collected for now."""
        for rank, export in enumerate(self.exports):
            export.as_process(100 + rank, rank, ranks, [rank % 8])
            export.rows["TARGET_INFO_SYSTEM_ENV"].append(("Hostname", f"node{rank // 8}"))

    def _range(self, rank, name, start, end, kind=None, **options):
        if rank not in self.hidden:
            start, end = start + self._offsets[rank], end + self._offsets[rank]
            self.exports[rank].range(name, start, end, kind, **options)
            if kind:
                category = "cpu_op" if kind == "kernel" else "user_annotation"
                self._events[rank].append(event(category, name, start, end, pid=100 + rank))

    def _kernel(self, rank, symbol, launched, ns, stream=1, **details):
        if rank not in self.hidden:
            start, events = launched + self._offsets[rank], self._events[rank]
            self.exports[rank].kernel(symbol, start, ns, stream=stream)
            details |= {"correlation": len(events), "device": 0, "stream": stream}
            events.append(event("cuda_runtime", "cudaLaunch", start, start + 1, 1, 100 + rank, correlation=len(events)))
            events.append(event("kernel", symbol, start, start + ns, stream, 0, **details))

    def _varied(self, ns, rank):
        return round((ns(rank) if callable(ns) else ns) * self._chance.uniform(0.98, 1.02))

    def _nccl(self, rank, name, start, end, group=None, **fields):
        payload = None
        if group and self._has_payloads:
            payload = {_COMMUNICATOR: self._communicators.setdefault(group, 2**63 + len(self._communicators))} | fields
        self._range(rank, name, start, end, domain="NCCL", payload=payload)

    def make_group(self, *group):
        for place, rank in enumerate(group):
            self._nccl(rank, "ncclCommInitRankConfig", 0, 1, group, **{"No. of ranks": len(group), "Rank": place})
        return group

    @contextlib.contextmanager
    def region(self, name):
        starts, self.now = self.now, [now + 1 for now in self.now]
        yield
        self.now = [now + 1 for now in self.now]
        for rank in self.ranks:
            self._range(rank, name, starts[rank], self.now[rank] - 1, "region")

    def steps(self, count):
        for step in range(count):
            with self.region("step"):
                yield step

    def host(self, name, ns):
        """Here and below, `ns` may be a function of the rank."""
        with self.region(name):
            self.now = [now + self._varied(ns, rank) for rank, now in enumerate(self.now)]

    def compute(self, name, ns):
        for rank, now in enumerate(self.now):
            if own := self._varied(ns, rank):
                self._range(rank, name, now + 1, now + 4, "kernel")
                self._kernel(rank, f"{name}_kernel", now + 2, own)
                self.now[rank] += own + 5

    def _meet(self, ranks, ns):
        """Yields each rank with the time of its arrival and the length of its kernel."""
        last = max(self.now[rank] for rank in ranks)
        for rank in ranks:
            now, self.now[rank] = self.now[rank], last + ns + 20
            self.waited[rank] += last - now
            yield rank, now, last - now + ns

    def collective(self, group, ns, size=1 << 20, name="AllReduce", is_hidden=False):
        """An operator launches it, as a hook of DDP does."""
        for rank, now, length in self._meet(group, ns):
            self._range(rank, "AccumulateGrad", now + 1, now + 9, "kernel")
            self._nccl(rank, f"nccl{name}", now + 2, now + 8, group, **{"Message size [bytes]": size})
            details = {"Collective name": name.lower(), "Group size": len(group), "In msg nelems": size // 4}
            details |= {"dtype": "Float", "Process Group Name": str(group)}
            self._kernel(rank, f"ncclDevKernel_{name}_Sum_f32_RING_LL", now + 3, length, stream=2, **details)
            if is_hidden:
                self._kernel(rank, "backward_kernel", now, length + 5)

    def send(self, group, sender, receiver, ns, size=1 << 20):
        """Each call is in a group, whose end launches the kernel."""
        for rank, now, length in self._meet((sender, receiver), ns):
            name, peer = ("ncclSend", receiver) if rank == sender else ("ncclRecv", sender)
            self._nccl(rank, "ncclGroupStart", now + 1, now + 2)
            fields = {"Message size [bytes]": size, "Peer rank": group.index(peer)}
            self._nccl(rank, name, now + 3, now + 4, group, **fields)
            self._nccl(rank, "ncclGroupEnd", now + 5, now + 9)
            self._kernel(rank, "ncclDevKernel_SendRecv", now + 6, length, stream=2)

    def capture(self, group, size):
        """A graph of one all-reduce."""
        for rank in group:
            now, offset = self.now[rank], self._offsets[rank]
            self._nccl(rank, "ncclAllReduce", now, now + 5, group, **{"Message size [bytes]": size})
            self.exports[rank].capture(1, now + offset + 1)
            self.exports[rank].instantiate(2, 1, 1, now + offset + 10)
            self.now[rank] += 20

    def replay(self, group, ns):
        for rank, now, length in self._meet(group, ns):
            self.exports[rank].replay(2, now + self._offsets[rank] + 1, "ncclDevKernel_AllReduce_Sum", ns=length)

    def begin_late(self):
        for export in self.exports:
            export.say("", time=-5)

    def write(self, folder="job"):
        Path(folder).mkdir(exist_ok=True)
        return [export.write(f"{folder}/rank{rank}.sqlite") for rank, export in enumerate(self.exports)]

    def write_traces(self, folder="traces"):
        Path(folder).mkdir()
        for rank, events in enumerate(self._events):
            place = {"rank": rank, "world_size": len(self.ranks)}
            write_trace(f"{folder}/rank{rank}.pt.trace.json", events, distributedInfo=place)
        return folder

    def load(self, **options):
        return load(*self.write(), **options)


def training(ranks, steps=20, late=None, layers=1, **options):
    """Steps of 10 ms in kernels and 1 ms in an all-reduce. The rank `late` prepares for 10 ms longer."""
    job = Job(ranks, **options)
    world = job.make_group(*job.ranks)
    for _ in job.steps(steps):
        job.host("prepare", lambda rank: 10 * MS if rank == late else 10 * US)
        for layer in range(layers):
            job.compute(f"gemm{'abcdefgh'[layer % 8]}", 10 * MS // layers)
        job.collective(world, MS)
    return job
