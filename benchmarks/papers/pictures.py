"""Waterbirds as pretrained networks see it. What is never trained is computed once, and kept."""

from functools import cache

import numpy as np
import polars as pl
import torch
from PIL import Image
from transformers import AutoModel

from worstgroup.storage.files import writing_file

RESNET, DINO = "microsoft/resnet-50", "facebook/dinov2-small"
# ImageNet's, as both networks expect.
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_IMAGES_A_FILE = 256


@cache
def bird_rows(study):
    return pl.read_csv(study.waterbirds / "metadata.csv").select(
        "img_filename", "y", "place", "split"
    )


def _image(path, pixels):
    """Resized to a square of 256/224 times the size, and cropped to its middle, as is usual."""
    margin = pixels // 14
    with Image.open(path) as file:
        whole = file.convert("RGB").resize((pixels + 2 * margin,) * 2, Image.Resampling.BILINEAR)
    middle = np.asarray(whole, np.float32)[margin:-margin, margin:-margin]
    return torch.from_numpy((middle / 255 - _MEAN) / _DEVIATION).permute(2, 0, 1)


def _cached(study, name, network, pixels):
    """The network's output for every image. An interrupted run resumes at its last file."""
    names, parts = bird_rows(study)["img_filename"], []
    for start in range(0, len(names), _IMAGES_A_FILE):
        path = study.work / "cache" / f"{name}-{start}.npy"
        if not path.exists():
            some = names[start : start + _IMAGES_A_FILE]
            images = torch.stack([_image(study.waterbirds / each, pixels) for each in some])
            batches = images.contiguous(memory_format=torch.channels_last).split(4)
            with torch.inference_mode(), writing_file(path) as file:
                np.save(file, torch.cat([network(batch) for batch in batches]).half().numpy())
        parts.append(np.load(path))
    return torch.from_numpy(np.concatenate(parts))


def resnet():
    return AutoModel.from_pretrained(RESNET).eval().to(memory_format=torch.channels_last)


@cache
def resnet_maps(study):
    """What enters ResNet-50's last block at 224 pixels: 2,048 maps of 7 × 7 an image."""
    model = resnet()
    *stages, last = model.encoder.stages
    early = torch.nn.Sequential(model.embedder, *stages, *last.layers[:-1])
    return _cached(study, "resnet", early, 224)


@cache
def dino_features(study):
    model = AutoModel.from_pretrained(DINO).eval()
    return _cached(study, "dino", lambda batch: model(batch).pooler_output, 112).float().numpy()
