"""Classifies large batches of images with a vision transformer. Each batch comes from pageable memory."""

import torch
from timing import FIXED, timed
from timm.models.vision_transformer import VisionTransformer

BATCH = 128

torch.set_grad_enabled(False)
model = VisionTransformer(embed_dim=1024, depth=6, num_heads=16, weight_init="skip").eval().to("cuda", torch.bfloat16)
batches = [torch.rand(BATCH, 3, 224, 224, pin_memory=FIXED) for _ in range(2)]
if FIXED:
    buffers = [batch.to("cuda") for batch in batches]
    copier = torch.cuda.Stream()

for step in timed(25, torch.cuda.synchronize):
    if FIXED:  # the next batch arrives while this one is classified
        torch.cuda.current_stream().wait_stream(copier)
        copier.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(copier):
            buffers[(step + 1) % 2].copy_(batches[(step + 1) % 2], non_blocking=True)
        images = buffers[step % 2]
    else:
        images = batches[step % 2].to("cuda")
    classes = model(images.bfloat16()).argmax(1)
