"""Fine-tunes on a small data set. The loader's workers start again in each short epoch."""

import torch
from nets import TextClassifier
from timing import FIXED, timed
from torch.utils.data import DataLoader, TensorDataset

BATCH = 64


def main():
    data = TensorDataset(torch.randint(8000, (10 * BATCH, 512)), torch.randint(8, (10 * BATCH,)))
    loader = DataLoader(data, BATCH, shuffle=True, num_workers=2, pin_memory=True, persistent_workers=FIXED)
    model = TextClassifier(4).to("cuda")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    clock, losses = timed(40, torch.cuda.synchronize), []
    next(clock)
    while True:
        model.train()
        for tokens, labels in loader:
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(tokens.to("cuda")), labels.to("cuda", non_blocking=True))
            loss.backward()
            optimizer.step()
            scheduler.step()
            losses.append(loss.item())
            if next(clock, None) is None:
                return


if __name__ == "__main__":
    main()
