"""Waterbirds and a ResNet, both small enough to train on a CPU."""

from functools import cache

import numpy as np
import polars as pl
import torch
from PIL import Image, ImageOps
from torch.utils.data import TensorDataset
from transformers import AutoModelForImageClassification

import worstgroup as wg

MODEL, PIXELS = "microsoft/resnet-18", 64
SETTINGS = {"epochs": 2, "batch_size": 64, "optimizer": "sgd", "learning_rate": 3e-3}
# ImageNet's, as the model expects.
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@cache
def birds(folder):
    """The images and their rows. The middle is kept, as in the usual crop to 224 of 256 pixels."""
    rows = pl.read_csv(folder / "metadata.csv").select("img_filename", "y", "place", "split")
    images = np.empty((len(rows), 3, PIXELS, PIXELS), np.float32)
    for image, name in zip(images, rows["img_filename"], strict=True):
        with Image.open(folder / name) as file:
            file.draft("RGB", (2 * PIXELS, 2 * PIXELS))
            small = ImageOps.fit(file.convert("RGB"), (PIXELS, PIXELS), bleed=1 / 16)
        image[:] = ((np.asarray(small) / 255 - _MEAN) / _DEVIATION).transpose(2, 0, 1)
    return torch.from_numpy(images), rows


def train_on_birds(folder, out, seed, **asked):
    images, rows = birds(folder)
    torch.manual_seed(seed)
    start = AutoModelForImageClassification.from_pretrained(
        MODEL, num_labels=2, ignore_mismatched_sizes=True
    ).to(memory_format=torch.channels_last)
    given = SETTINGS | asked | {"rows": rows, "label": "y", "random_state": seed}
    return wg.train(start, TensorDataset(images), out=out, **given)
