"""Does a longer-trained base model close MARLA's gap on Waterbirds? Needs all 11,788 images.

It fine-tunes ResNet-50 with the paper's optimiser for each number of epochs, embeds every image,
and compares methods on each store. Finished steps in the work folder are not run again.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from cases import print_header, print_row
from transformers import AutoImageProcessor, AutoModelForImageClassification

import worstgroup as wg

MODEL = "microsoft/resnet-50"


def step(*words, out):
    if not out.exists():
        command = [sys.executable, "-m", "worstgroup", *map(str, words), "--bf16", "--out", out]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return out


def at_resolution(pixels, folder):
    if not folder.exists():
        AutoModelForImageClassification.from_pretrained(MODEL).save_pretrained(folder)
        size = {"shortest_edge": pixels}
        AutoImageProcessor.from_pretrained(MODEL, size=size, backend="pil").save_pretrained(folder)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the folder that holds metadata.csv")
    parser.add_argument("work", type=Path)
    parser.add_argument("--pixels", type=int, default=224)
    parser.add_argument("--epochs", type=int, nargs="+", default=[3, 50])
    given = parser.parse_args()
    start = at_resolution(given.pixels, given.work / f"pretrained-{given.pixels}")
    print_header("epochs", "training rows right", "base model", "MARLA", "MARLA, complete", "DFR")
    for epochs in given.epochs:
        name = f"{given.pixels}px-{epochs}"
        model = step("train", start, given.images, "--epochs", epochs, out=given.work / name)
        store = wg.open_store(step("embed", model, given.images, out=given.work / f"{name}-store"))
        labels, split = store.rows["y"].to_numpy(), store.rows["split"].to_numpy()
        seen = store.head(store.features[split == "train"].astype(np.float32)).argmax(axis=1)
        lines = wg.compare(
            store.features,
            labels,
            head=store.head,
            attributes=store.rows["place"],
            split=split,
            methods=["marla", "dfr"],
            seeds=1,
        ).lines
        cells = (f"{100 * x.worst_group_accuracy:.1f} / {100 * x.accuracy:.1f}" for x in lines)
        print_row(epochs, f"{100 * np.mean(seen == labels[split == 'train']):.1f}", *cells)


if __name__ == "__main__":
    main()
