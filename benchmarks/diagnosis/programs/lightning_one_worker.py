"""Lightning trains a vision transformer on JPEG files. One worker cannot decode them fast enough."""

import io

import lightning
import numpy as np
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from PIL import Image
from timing import FIXED, WARM_UP, timed
from timm.models.vision_transformer import VisionTransformer

BATCH, STEPS = 96, 20


class Jpegs(torch.utils.data.Dataset):
    def __init__(self):
        self.files = []
        for pixels in np.random.default_rng(0).integers(0, 256, (32, 128, 128, 3), np.uint8):
            Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
            self.files.append(file.getvalue())

    def __len__(self):
        return 30 * BATCH

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.files[index % 32])).resize((64, 64), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1), index % 10


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = VisionTransformer(img_size=64, patch_size=4, num_classes=10, embed_dim=1024, depth=2, num_heads=16)

    def training_step(self, batch):
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.net(images / 255), labels)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


class Timer(lightning.Callback):
    def on_train_start(self, *_):
        self.steps = timed(STEPS, torch.cuda.synchronize)
        next(self.steps)

    def on_train_batch_end(self, *_):
        next(self.steps, None)


trainer = lightning.Trainer(
    accelerator="cuda",
    devices=1,
    precision="bf16-mixed",
    max_steps=WARM_UP + STEPS,
    callbacks=[Timer()],
    plugins=[LightningEnvironment()],  # or it starts MPI to look for a job
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Classifier(), torch.utils.data.DataLoader(Jpegs(), BATCH, num_workers=8 if FIXED else 1, pin_memory=True))
