"""Trains a small ResNet on augmented images. The DataLoader has no workers."""

import numpy as np
import torch
from PIL import Image
from timing import FIXED, timed
from torchvision import transforms
from torchvision.models.resnet import BasicBlock, ResNet

BATCH = 128


class Photos(torch.utils.data.Dataset):
    def __init__(self):
        self.pixels = np.random.default_rng(0).integers(0, 256, (64, 96, 96, 3), np.uint8)
        self.augment = transforms.Compose(
            [
                transforms.RandomResizedCrop(64),
                transforms.ColorJitter(0.4, 0.4),
                transforms.RandomHorizontalFlip(),
                transforms.PILToTensor(),
            ]
        )

    def __len__(self):
        return 30 * BATCH

    def __getitem__(self, index):
        return self.augment(Image.fromarray(self.pixels[index % 64])), index % 10


model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=10)
model.conv1, model.maxpool = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False), torch.nn.Identity()  # for small images
model.to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
loader = torch.utils.data.DataLoader(Photos(), BATCH, num_workers=8 if FIXED else 0, pin_memory=True)

for _, (images, labels) in zip(timed(20, torch.cuda.synchronize), loader, strict=False):
    images, labels = images.to("cuda", non_blocking=True), labels.to("cuda", non_blocking=True)
    loss = torch.nn.functional.cross_entropy(model(images / 255), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
