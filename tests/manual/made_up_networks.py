"""Tiny models under the names that the pages use, and data for them. Skips without torch."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import tiny_networks as tiny
from manual import made_up


def bert(name):
    shutil.copytree(Path(__file__).parents[1] / "saved/networks/tiny-bert", name)


def siglip():
    tiny.save_image_text_model("Siglip", Path("google/siglip-base-patch16-224"))


def resnet():
    tiny.save_image_model("ViTForImageClassification", Path("microsoft/resnet-50"))


def pictures(name="pictures", count=12):
    Path(name).mkdir()
    return tiny.save_images(Path(name), count)


def waterbirds(size=120):
    files = [Path(path).name for path in pictures("waterbirds", size)]
    row = np.arange(size)
    columns = {"img_filename": files, "y": row % 2, "place": row // 2 % 2, "split": row // 4 % 3}
    pl.DataFrame(columns).write_csv("waterbirds/metadata.csv")


def pairs(size=120):
    row = np.arange(size)
    texts = {"premise": made_up.texts(size), "hypothesis": made_up.texts(size, seed=1)}
    return pl.DataFrame(texts | {"gold": row % 2, "negation": row // 2 % 2})
