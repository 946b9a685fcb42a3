"""Exports of several labels keep every output, and decide as `predict` does."""

import json
import os
import runpy

import numpy as np
import polars as pl
import pytest
from scipy import special

import worstgroup as wg

NAMES, THRESHOLDS = ["toxic", "insult", "threat"], [0.5, 0.3, 0.6]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 4)).astype(np.float32)
Y = (X[:, :3] > RNG.normal(size=(900, 3))).astype(int)
WEIGHT, BIAS = np.column_stack([np.eye(3), np.ones(3)]), np.array([1.5, -2, 1])
P = special.expit(X @ WEIGHT.T + BIAS)
QUICK = {"threshold": THRESHOLDS, "method": "jtt"}


@pytest.mark.parametrize("way", ["head", "scores", "table"])
def test_onnx(way, tmp_path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime, _ = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    rows, given, inputs = X, {"logits": P}, {"features": X, "base_scores": P.astype(np.float32)}
    if way == "head":
        given, inputs = {"head": (WEIGHT, BIAS)}, {"features": X}
    if way == "table":
        rows = pl.DataFrame(X.astype(float), list("abcd"))
        inputs = {each.name: each.to_numpy() for each in rows} | {
            f"{j}_score": P[:, j] for j in range(3)
        }
    result = wg.repair(rows, Y, **given, **QUICK)
    result.export(tmp_path / "m.onnx", to="onnx")
    _, probabilities, labels = runtime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    expected = result.predict(rows, given.get("logits"))
    assert (labels == expected).all()
    assert ((probabilities >= THRESHOLDS) == expected).all()
    assert (expected != (P >= THRESHOLDS)).any()


@pytest.mark.parametrize("given", [{"head": (WEIGHT, BIAS)}, {"logits": P}])
def test_a_torch_module(given):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    net = torch.nn.Sequential(torch.nn.Linear(4, 3))
    net[0].load_state_dict({"weight": torch.tensor(WEIGHT), "bias": torch.tensor(BIAS)})
    result = wg.repair(X, Y, **given, **QUICK)
    served = result.merge_into(net)(torch.tensor(X)).sigmoid().detach().numpy()
    assert ((served >= THRESHOLDS) == result.predict(X, given.get("logits"))).all()
    with pytest.raises(wg.InputError):
        result.merge_into(torch.nn.Linear(4, 3))


@pytest.fixture
def texts(tmp_path, monkeypatch):
    """A small multi-label model, an encoder, and a table with two of the labels."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "bad",
        "fool",
        "the",
        "a",
        "is",
        "cat",
        "dog",
    ]
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=16, max_position_embeddings=32, initializer_range=0.5,
        problem_type="multi_label_classification", id2label=dict(enumerate(NAMES)),
    )  # fmt: skip
    torch.manual_seed(0)
    for folder, kind in (("model", "BertForSequenceClassification"), ("encoder", "BertModel")):
        getattr(transformers, kind)(config).save_pretrained(folder)
        transformers.BertTokenizerFast(vocab={w: i for i, w in enumerate(words)}).save_pretrained(
            folder
        )
    rng = np.random.default_rng(0)
    found = [" ".join(rng.choice(words[5:], 4)) for _ in range(600)]
    labels = {
        name: [int(word in text) for text in found]
        for name, word in (("insult", "fool"), ("toxic", "bad"))
    }
    pl.DataFrame({"text": found, **labels}).write_csv("texts.csv")
    return found


@pytest.mark.parametrize("labels", [["insult", "toxic"], "insult"])
def test_a_multi_label_network_keeps_its_other_outputs(texts, labels):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    def probabilities(folder):
        batch = AutoTokenizer.from_pretrained(folder)(texts, return_tensors="pt")
        model = AutoModelForSequenceClassification.from_pretrained(folder)
        return model(**batch).logits.sigmoid().detach().numpy()

    store = wg.embed("model", "texts.csv", "store", text="text")
    result = wg.repair(store, labels, threshold=0.3, method="jtt")
    result.export("repaired", to="transformers", allow_worse=True)
    before, after = probabilities("model"), probabilities("repaired")
    assert (after[:, 2] == before[:, 2]).all()
    assert ((after[:, 1] >= 0.3) == result.predict(texts).reshape(len(texts), -1)[:, 0]).all()
    assert ((after[:, 1] >= 0.3) != (before[:, 1] >= 0.3)).any()


def test_an_encoder_is_served_without_the_package(texts, tmp_path):
    store = wg.embed("encoder", "texts.csv", "store", text="text")
    result = wg.repair(store, ["insult", "toxic"], threshold=[0.3, 0.6], method="threshold")
    result.export("repaired", to="transformers", allow_worse=True)
    served = runpy.run_path("repaired/classifier.py")["Classifier"]("repaired")
    assert served.predict(texts) == result.predict(texts).tolist()
    about = json.loads((tmp_path / "repaired/worstgroup.json").read_text())
    assert about["thresholds"] == pytest.approx({"insult": 0.3, "toxic": 0.6})
