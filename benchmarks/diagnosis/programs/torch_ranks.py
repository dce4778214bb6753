"""`torch_ranks.py gloo|nccl ddp|fsdp CAUSE [fixed]`, under torchrun. Rank 1 holds the others back, unless CAUSE is
`moving`: it is `late` on the host, has more `work`, or has a slow `loader`."""

import os
import sys
import time

import torch
from timing import FIXED, timed
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard

BACKEND, STRATEGY, CAUSE = sys.argv[1:4]
RANK, RANKS, STEPS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), 24
ON_GPU = BACKEND == "nccl"
WIDTH, BATCH = (1024, 1 << (18 if CAUSE == "work" else 14)) if ON_GPU else (256, 1536)
DELAY_S, TYPE = 0.04, torch.bfloat16 if ON_GPU else torch.float32


def is_slow(cause):
    return cause == CAUSE and RANK == 1 and not FIXED


class Batches(torch.utils.data.Dataset):
    def __init__(self, device):
        size = BATCH
        if CAUSE == "work" and not FIXED:
            size = BATCH * RANKS * (4 if RANK == 1 else 1) // (RANKS + 3)
        self.batch = torch.randn(size, WIDTH, device=device, dtype=TYPE)

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if is_slow("loader"):
            time.sleep(DELAY_S)  # as a far disk would
        return self.batch


def write_log(step):
    if is_slow("late") or (CAUSE == "moving" and step % RANKS == RANK and not FIXED):
        time.sleep(DELAY_S)


def main():
    device = torch.device("cuda", RANK % torch.cuda.device_count()) if ON_GPU else torch.device("cpu")
    if ON_GPU:
        torch.cuda.set_device(device)
        os.environ.update(NCCL_HOSTID=f"host{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")  # to share one GPU
    if RANK:  # rank 0 takes the turn for the whole job
        os.environ.pop("DIAGNOSIS_LOCK", None)
    distributed.init_process_group(BACKEND)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(4))).to(device, TYPE)
    if STRATEGY == "fsdp":
        mesh = distributed.init_device_mesh(device.type, (RANKS,))
        for part in (*model, model):
            fully_shard(part, mesh=mesh)
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = torch.utils.data.DataLoader(Batches(device), batch_size=None)
    wait = torch.cuda.synchronize if ON_GPU else distributed.barrier
    for step, batch in zip(timed(STEPS, wait), loader, strict=False):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        write_log(step)


main()
distributed.destroy_process_group()  # only now: PyTorch can deadlock if DDP's model outlives its Gloo group
