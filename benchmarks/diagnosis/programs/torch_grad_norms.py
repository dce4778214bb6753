"""Logs three norms of each parameter in each step, each with item()."""

import torch
from nets import TextClassifier
from timing import FIXED, timed

BATCH = 16


def log_norms(model):
    if FIXED:
        weights = [p.detach() for p in model.parameters()]
        grads = [p.grad for p in model.parameters()]
        return torch.stack(torch._foreach_norm(grads + weights) + torch._foreach_norm(grads, float("inf")))
    record = {}
    for name, p in model.named_parameters():
        record[f"grad_norm/{name}"] = p.grad.norm().item()
        record[f"grad_max/{name}"] = p.grad.abs().max().item()
        record[f"weight_norm/{name}"] = p.detach().norm().item()
    return record


model = TextClassifier(16).to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
tokens, labels = torch.randint(8000, (BATCH, 512)).to("cuda"), torch.randint(8, (BATCH,)).to("cuda")
history = []

for _ in timed(22, torch.cuda.synchronize):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(tokens), labels).backward()
    history.append(log_norms(model))
    optimizer.step()
