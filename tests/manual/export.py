import pickle
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import polars as pl
import pytest
import tiny_networks as tiny
from manual import made_up
from sklearn.linear_model import LogisticRegression

import worstgroup as wg

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

rows = made_up.scored(1500)
wg.repair(rows, "y", logits="p", attributes="sex").save("run")
made_up.scored(50, seed=1).with_row_index("case").write_csv("new.csv")

X = rows["income", "hours"].to_numpy()
model = LogisticRegression().fit(X, (rows["p"] > 0.5).cast(int))
Path("model.pkl").write_bytes(pickle.dumps(model))
wg.repair(X, rows["y"], model=model, attributes=rows["sex"]).save("linear-run")

# The labels split the model's own scores at their median, which is far from its threshold.
texts, network = made_up.texts(600), tiny.text_model(intermediate_size=8)
margin = tiny.text_logits(tiny.save_text_model(network, Path("my-model")), texts, 600) @ [-1, 1]
network.classifier.bias.data[1] -= np.quantile(margin, 0.8)
network.save_pretrained("my-model")
rows = pl.DataFrame({"text": texts, "y": (margin > np.median(margin)).astype(int)})
store = wg.embed("my-model", rows, "text-store", text="text", label="y")
wg.repair(store, "y").save("text-run")

network.bert.save_pretrained(tiny.save_text_model(network, Path("encoder")))
store = wg.embed("encoder", rows, "encoder-store", text="text")
weight = np.eye(1, store.features.shape[1])
first = store.features[:, 0]
head = (weight, [-np.quantile(first, 0.8)])
wg.repair(store, (first > np.median(first)).astype(int), head=head).save("encoder-run")

# A script finds this folder because it lies in the working directory, which pytest does not search.
sys.modules["repaired_encoder"] = ModuleType("repaired_encoder")
sys.modules["repaired_encoder"].__path__ = [str(Path("repaired_encoder").resolve())]
