"""A tiny network that relies on the background, its images, and the answers of both rounds."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from manual import made_up, made_up_networks
from sklearn.linear_model import LogisticRegression
from tiny_networks import Image, torch, transformers

import worstgroup as wg

# Red shows the class, and blue the background, which matches the class in 85% of the images.
size, rng = 800, np.random.default_rng(0)
y = rng.integers(2, size=size)
place = np.where(rng.random(size) < 0.85, y, 1 - y)
colours = rng.normal(np.column_stack([90 + 70 * y, 128 + 0 * y, 90 + 70 * place]), 8)
files = [f"{row}.png" for row in range(size)]
Path("waterbirds").mkdir()
images = [Image.new("RGB", (8, 8), tuple(colour)) for colour in colours.astype(int).tolist()]
for image, file in zip(images, files, strict=True):
    image.save(f"waterbirds/{file}")
columns = {"img_filename": files, "y": y, "place": place, "split": 1 + np.arange(size) % 2}
pl.DataFrame(columns).write_csv("waterbirds/metadata.csv")

torch.manual_seed(0)
config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
network = transformers.ResNetForImageClassification(config).eval()
pixels = torch.tensor(np.stack(images) / 127.5 - 1, dtype=torch.float32).permute(0, 3, 1, 2)
with torch.no_grad():
    features = network.resnet(pixels).pooler_output.flatten(1).numpy()
    # Where the bird and the background disagree, this head mostly follows the background.
    fitted = LogisticRegression(C=10).fit(features, np.where(rng.random(size) < 0.6, place, y))
    head = network.classifier[1]
    head.weight.copy_(torch.tensor(np.vstack([-fitted.coef_, fitted.coef_]) / 2))
    head.bias.copy_(torch.tensor(np.hstack([-fitted.intercept_, fitted.intercept_]) / 2))
network.save_pretrained("my-model")
processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
Path("my-model/preprocessor_config.json").write_text(json.dumps(processor))

photos = {"path": [f"waterbirds/{file}" for file in files[:20]], "y": y[:20]}
pl.DataFrame(photos).write_csv("photos.csv")
pl.DataFrame({"review": made_up.texts(20), "sentiment": y[:20]}).write_csv("reviews.csv")
made_up_networks.bert("my-text-model")

# The same seed draws the same rows, so a rehearsal tells which rows the page's commands will draw.
truth = np.array(["land", "water"])[place].tolist()
rehearsed = wg.embed("my-model", "waterbirds", "rehearsed")
wg.label(rehearsed, "y", attribute="background", values=["land", "water"], out="rehearsal")
made_up.answers_for("rehearsal", truth).write_json("worstgroup-answers.json")
wg.label(rehearsed, "y", answers=["worstgroup-answers.json"], out="rehearsal")
made_up.answers_for("rehearsal", truth).write_json("worstgroup-answers-2.json")
