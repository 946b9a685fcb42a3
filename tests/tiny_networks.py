"""Hugging Face folders that take a moment to build, and what their models give row by row."""

import json
from dataclasses import replace

import numpy as np
import pytest

from worstgroup.core.correction import Correction

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
TEXTS = [" ".join(np.random.default_rng(i).choice(WORDS[5:], 1 + i % 17)) for i in range(80)]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = {"vocab_size": len(WORDS), "pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 3}


def built(kind, **config):
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    return model(model.config_class(**SIZES | {"initializer_range": 0.5} | config)).eval()


def text_model(family="Bert", **config):
    sizes = {"vocab_size": len(WORDS), "pad_token_id": 1, "max_position_embeddings": 48}
    if family == "XLNet":
        sizes = {
            "vocab_size": len(WORDS),
            "pad_token_id": 1,
            "d_head": 4,
            "d_model": 8,
            "n_head": 2,
        }
    return built(f"{family}ForSequenceClassification", **sizes | config)


def save_text_model(model, folder, side="right"):
    model.save_pretrained(folder)
    vocabulary = {word: i for i, word in enumerate(WORDS)}
    names = ["input_ids", "attention_mask"]
    tokenizer = transformers.BertTokenizer(vocabulary, padding_side=side, model_input_names=names)
    tokenizer.save_pretrained(folder)
    return folder


def text_logits(folder, texts=TEXTS, batch_size=1, **loading):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, **loading)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"padding": True, "truncation": True, "return_tensors": "pt"}
    batches = (texts[start : start + batch_size] for start in range(0, len(texts), batch_size))
    with torch.no_grad():
        return torch.cat([model(**tokenizer(b, **options)).logits for b in batches]).float().numpy()


def save_image_model(kind, folder, **config):
    built(kind, image_size=16, patch_size=4, intermediate_size=8, **config).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def save_images(folder, count=40):
    paths = [str(folder / f"{row}.png") for row in range(count)]
    for row, path in enumerate(paths):
        pixels = np.random.default_rng(row).integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path)
    return paths


def image_logits(folder, paths):
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    images = [Image.open(path).convert("RGB") for path in paths]
    with torch.no_grad():
        return model(**processor(images, return_tensors="pt")).logits.numpy()


def save_image_text_model(family, folder):
    tower = SIZES | {"intermediate_size": 8}
    text = tower | TOKENS | {"max_position_embeddings": 16}
    vision = tower | {"image_size": 16, "patch_size": 4}
    torch.manual_seed(0)
    kind = getattr(transformers, f"{family}Model")
    save_text_model(kind(kind.config_class(text_config=text, vision_config=vision)), folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(folder)


def changed(result):
    """The repair with a large planted correction, so that a merge that does nothing shows."""
    rng, head = np.random.default_rng(1), result.head
    weight = rng.normal(size=head.weight.shape) * head.weight.std()
    return replace(result, correction=Correction(weight, rng.normal(size=len(weight)) / 2, 0.6))
