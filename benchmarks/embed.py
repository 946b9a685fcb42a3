"""Rows a second of `wg.embed`, beside a plain transformers loop at the same precision.

    python benchmarks/embed.py [--images 96] [--texts 1024] [--repeats 1]

Both sides load the model, read their inputs and save features inside the timing, in batches of 32.
The inputs are synthetic: photo-sized JPEGs, and texts of log-normal length.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from PIL import Image

import worstgroup as wg
from worstgroup.neural.features import choose_device

MODELS = {"image": "microsoft/resnet-50", "text": "sentence-transformers/all-MiniLM-L6-v2"}
BATCH = 32


def make_inputs(kind: str, count: int, folder: Path) -> list[str]:
    rng = np.random.default_rng(0)
    if kind == "text":
        words = ["the", "bird", "stood", "near", "water", "and", "never", "flew"]
        lengths = rng.lognormal(3, 0.6, count).astype(int) + 1
        return [" ".join(rng.choice(words, length)) for length in lengths]
    paths = [str(folder / f"{number}.jpg") for number in range(count)]
    for path in paths:
        pixels = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((500, 375)).save(path)
    return paths


def plain_loop(kind: str, inputs: list[str], out: Path, bf16: bool) -> None:
    device = choose_device(None)
    model = transformers.AutoModel.from_pretrained(MODELS[kind]).to(device).eval()
    if kind == "image":
        processor = transformers.AutoImageProcessor.from_pretrained(MODELS[kind], backend="pil")
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[kind])
    features = []
    with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=bf16):
        for start in range(0, len(inputs), BATCH):
            some = inputs[start : start + BATCH]
            if kind == "image":
                batch = processor([Image.open(p).convert("RGB") for p in some], return_tensors="pt")
                pooled = model(**batch.to(device)).pooler_output.flatten(1)
            else:
                batch = tokenizer(some, padding=True, truncation=True, return_tensors="pt")
                mask = batch.to(device)["attention_mask"][..., None]
                pooled = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
            features.append(pooled.float().cpu().numpy())
    np.save(out.with_suffix(".npy"), np.concatenate(features))


def ours(kind: str, inputs: list[str], out: Path, bf16: bool) -> None:
    wg.embed(MODELS[kind], pl.DataFrame({kind: inputs}), out, bf16=bf16, **{kind: kind})


def seconds(run: partial[None]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=96)
    parser.add_argument("--texts", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=1, help="the fastest one counts")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{choose_device(None)}, {torch.get_num_threads()} threads; rows a second\n")
    print("| model | rows | precision | plain loop | wg.embed | ratio |\n" + "|---" * 6 + "|")
    for kind, count in (("image", options.images), ("text", options.texts)):
        with tempfile.TemporaryDirectory() as folder:
            inputs, out = make_inputs(kind, count, Path(folder)), Path(folder) / "store"
            for side in (plain_loop, ours):  # downloads and imports stay out of the timing
                side(kind, inputs[:2], out, False)
            for bf16 in (False, True):
                runs = [partial(side, kind, inputs, out, bf16) for side in (plain_loop, ours)]
                times = [[seconds(run) for run in runs] for _ in range(options.repeats)]
                plain, embed = count / np.min(times, axis=0)
                print(
                    f"| {MODELS[kind]} | {count} | {'bf16' if bf16 else 'float32'} | {plain:.1f} "
                    f"| {embed:.1f} | {embed / plain:.2f} |"
                )


if __name__ == "__main__":
    main()
