"""Waterbirds as pretrained networks see it. What is never trained is computed once, and kept."""

from functools import cache

import numpy as np
import polars as pl
import torch
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d, cross_entropy
from torch.utils.data import TensorDataset
from transformers import AutoModel

import worstgroup as wg
from worstgroup.storage.files import writing_file

RESNET, DINO = "microsoft/resnet-50", "facebook/dinov2-small"
BASE_EPOCHS = 8
SETTINGS = {"batch_size": 32, "optimizer": "sgd", "learning_rate": 0.03, "weight_decay": 1e-4}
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


class LastBlock(torch.nn.Module):
    """ResNet-50's last block, with a new head: what two cores can train to convergence."""

    def __init__(self):
        super().__init__()
        self.block, self.head = resnet().encoder.stages[-1].layers[-1], torch.nn.Linear(2048, 2)

    def features(self, maps):
        return self.block(maps.float()).mean(dim=(2, 3))

    def forward(self, maps):
        return self.head(self.features(maps))


@cache
def small_maps(study, side):
    """Averaged down from 7 × 7, since the last block's time follows their area."""
    parts = resnet_maps(study).split(_IMAGES_A_FILE)
    return torch.cat([adaptive_avg_pool2d(part.float(), side).half() for part in parts])


def _features_by(model, maps):
    with torch.inference_mode():
        return torch.cat([model.eval().features(batch) for batch in maps.split(64)]).numpy()


def _trained(study, labels, is_seen, seed):
    """Plain ERM to its last epoch, as in the paper: no validation row has a say."""
    torch.manual_seed(seed)
    model, maps = LastBlock().train(), small_maps(study, 3)
    rows, targets = torch.tensor(np.flatnonzero(is_seen)), torch.tensor(labels)
    optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9, weight_decay=1e-4)
    steps = BASE_EPOCHS * -(-len(rows) // 32)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(BASE_EPOCHS):
        for batch in rows[torch.randperm(len(rows))].split(32):
            optimizer.zero_grad()
            cross_entropy(model(maps[batch]), targets[batch]).backward()
            optimizer.step()
            schedule.step()
    return _features_by(model, maps)


@cache
def _resnet_features(study):
    return _features_by(LastBlock(), resnet_maps(study))


FEATURES = {
    "trained": _trained,
    "frozen": lambda study, *_: _resnet_features(study),
    "dino": lambda study, *_: dino_features(study),
}


def train_on_birds(study, out, seed, **asked):
    torch.manual_seed(seed)
    roles = {"rows": bird_rows(study), "label": "y", "split": "split"}
    given = SETTINGS | asked | roles | {"random_state": seed}
    return wg.train(LastBlock(), TensorDataset(small_maps(study, 2)), out=out, **given)
