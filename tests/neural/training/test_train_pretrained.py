import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from worstgroup.cli.app import app

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")
pytest.importorskip("accelerate")

ROWS = pl.DataFrame({"y": ["no", "yes"] * 32, "a": [0, 0, 1, 1] * 16}).with_columns(
    split=pl.Series(["train"] * 32 + ["val"] * 16 + ["test"] * 16)
)


def train(folder, rows, *words):
    rows.write_csv(folder / "rows.csv")
    command = ["train", str(folder / "start"), str(folder / "rows.csv"), "--label", "y"]
    command += ["--attributes", "a", "--out", str(folder / "out"), "--json", *words]
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_a_text_pair_model_is_saved_for_transformers_alone(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "no", "yes", "so"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    tokenizer.save_pretrained(tmp_path / "start")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(tmp_path / "start")
    rows = ROWS.with_columns(first=pl.lit("so"), second="y")
    options = ["--learning-rate", "0.02", "--epochs", "15", "--batch-size", "8"]
    record = train(tmp_path, rows, "--text", "first", "--text-pair", "second", *options)

    assert record["test"]["accuracy"] == 1
    classify = transformers.pipeline("text-classification", str(tmp_path / "out"))
    assert classify({"text": "so", "text_pair": "yes"})["label"] == "yes"
    assert (pl.read_parquet(tmp_path / "out" / "rows.parquet")["split"] == "adapt").sum() == 6


def test_an_image_model_trains_with_augmentation_in_bf16(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=5)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "start")
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (tmp_path / "start" / "preprocessor_config.json").write_text(json.dumps(processor))
    pixels = np.random.default_rng(0).integers(256, size=(len(ROWS), 16, 16, 3), dtype=np.uint8)
    for row, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{row}.png")
    rows = ROWS.with_columns(path=pl.format("{}.png", pl.int_range(pl.len())))
    options = ["--method", "ssa-cnc", "--option", "first-epochs=1", "--epochs", "1", "--bf16"]
    record = train(tmp_path, rows, "--image", "path", *options)

    assert list(record["stages"]) == ["attributes-1", "attributes-2", "attributes-3", "model"]
    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "out")
    assert model.config.id2label == {0: "no", 1: "yes"}
    assert model.dtype == torch.float32


def test_a_view_of_an_image_is_a_crop_that_may_be_flipped():
    from worstgroup.neural.training.objectives import augmented

    views = augmented(torch.arange(32.0).expand(64, 1, 32, 32))
    spans = views[:, 0, 0, -1] - views[:, 0, 0, 0]
    assert spans.min() < 0 < spans.max()
    assert 0.65 * 31 < spans.abs().min() < 0.9 * 31
