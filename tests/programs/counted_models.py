"""`counted_models.py MODEL [autocast]` runs a training step of a model from transformers. With `count`, PyTorch's own
counter prints its FLOP by operator instead."""

import json
import sys

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
EAGER = {"attn_implementation": "eager"}
images, tokens = torch.randn(2, 3, 64, 64), torch.randint(100, (2, 24))
match sys.argv[1]:
    case "llama":
        config = transformers.LlamaConfig(vocab_size=100, num_key_value_heads=2, **SMALL, **EAGER)
        model, inputs = transformers.LlamaForCausalLM(config), {"input_ids": tokens, "labels": tokens}
    case "resnet":
        config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2])
        model = transformers.ResNetForImageClassification(config)
        inputs = {"pixel_values": images, "labels": torch.tensor([0, 1])}
    case "vit":
        model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=64, **SMALL, **EAGER))
        inputs = {"pixel_values": images, "labels": torch.tensor([0, 1])}


def step():
    with torch.autocast("cpu", enabled="autocast" in sys.argv):
        loss = model(**inputs).loss
    loss.backward()


if "count" in sys.argv:
    with FlopCounterMode(display=False) as counter:
        step()
    print(json.dumps({str(operator): flops for operator, flops in counter.get_flop_counts()["Global"].items()}))
else:
    with torch.profiler.record_function("step"):
        step()
