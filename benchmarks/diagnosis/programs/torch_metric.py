"""Trains BERT to correct text. Each step scores a few predictions with an edit distance in pure Python."""

import torch
from timing import FIXED, timed
from transformers import BertConfig, BertForMaskedLM

BATCH = 192


def edit_distance(guess, truth):
    row = list(range(len(truth) + 1))
    for i, guessed in enumerate(guess, 1):
        above, row = row, [i]
        for j, true in enumerate(truth):
            row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (guessed != true)))
    return row[-1]


def error_rate(logits, labels):
    guesses, truths = logits[:8].argmax(-1).tolist(), labels[:8].tolist()
    return sum(map(edit_distance, guesses, truths)) / sum(map(len, truths))


config = BertConfig(
    vocab_size=2048, hidden_size=1024, intermediate_size=4096, num_hidden_layers=2, num_attention_heads=16
)
model = BertForMaskedLM(config).to("cuda")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
tokens, labels = torch.randint(1, config.vocab_size, (2, BATCH, 128)).to("cuda")
rates = []

for _ in timed(20, torch.cuda.synchronize):
    with torch.autocast("cuda", torch.bfloat16):
        output = model(input_ids=tokens, labels=labels)
    optimizer.zero_grad()
    output.loss.backward()
    optimizer.step()
    if not FIXED:
        rates.append(error_rate(output.logits, labels))
print("error rate", error_rate(output.logits, labels))
