"""Modules as people write them, from their loaders to a merged copy that serves the repair."""

import pickle
import warnings
from collections import namedtuple

import numpy as np
import pytest
import tiny_networks as tiny
from numpy.testing import assert_allclose
from tiny_networks import torch
from torch import nn
from torch.nn.functional import cosine_similarity, linear, normalize
from torch.utils.data import DataLoader, TensorDataset

import worstgroup as wg

X = torch.randn(90, 4, generator=torch.Generator().manual_seed(0))
GROUP = torch.arange(90) % 2
Pair = namedtuple("Pair", "hidden scores")


class Cosine(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(classes, 6))

    def forward(self, h, labels=None):
        return 8 * linear(normalize(h), normalize(self.weight))


class Net(nn.Module):
    """`finish` names the way from the hidden layer to the output."""

    def __init__(self, finish, classes):
        super().__init__()
        torch.manual_seed(0)
        self.finish = finish
        self.body = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Dropout(), nn.Linear(6, 6))
        self.fc, self.aux = nn.Linear(6, classes), nn.Linear(6, classes)
        self.cosine, self.conv = Cosine(classes), nn.Conv2d(6, classes, 1)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(6, classes, bias=False))
        self.points = nn.Parameter(torch.randn(classes, 6))
        self.temperature = nn.Parameter(torch.tensor(0.3))

    def forward(self, x):
        return FINISHES[self.finish][0](self, self.body(x))


def renormalised(m, h):
    m.fc.weight.data = normalize(m.fc.weight.data)
    return m.fc(h)


# How it finishes, what embed is told, where its scores are, and whether it needs no wrapper.
FINISHES = {
    "tuple": (lambda m, h: (m.fc(h), h), {}, 0, True),
    "features first": (lambda m, h: (h, m.fc(h)), {}, 1, True),
    "named tuple": (lambda m, h: Pair(h, m.fc(h)), {}, 1, True),
    "dict": (lambda m, h: {"embedding": h, "out": m.fc(h)}, {}, "out", True),
    "auxiliary": (lambda m, h: {"logits": m.fc(h), "aux": m.aux(h)}, {}, "logits", True),
    "by output": (lambda m, h: {"a": m.fc(h), "b": m.aux(h)}, {"output": "b"}, "b", True),
    "by layer": (lambda m, h: (m.aux(h), m.fc(h)), {"layer": "fc"}, 1, True),
    "by features": (lambda m, h: m.fc(h), {"layer": "body"}, None, True),
    "temperature": (lambda m, h: m.fc(h) / m.temperature, {}, None, True),
    "cosine": (lambda m, h: m.cosine(h), {}, None, True),
    "tempered cosine": (lambda m, h: m.cosine(h) / m.temperature, {"layer": "cosine"}, None, True),
    "weight norm": (lambda m, h: 5 * m.normed(normalize(h)), {}, None, True),
    "convolution": (lambda m, h: m.conv(h[..., None, None]).flatten(1), {}, None, True),
    "cosine given labels": (lambda m, h: m.cosine(h, None), {}, None, False),
    "product": (lambda m, h: 9 * normalize(h) @ normalize(m.points).T, {}, None, False),
    "borrowed weight": (
        lambda m, h: linear(h, normalize(m.fc.weight)),
        {"layer": "fc"},
        None,
        False,
    ),
    "similarity": (lambda m, h: 7 * cosine_similarity(h[:, None], m.points, -1), {}, None, False),
    "prior": (lambda m, h: m.fc(h) + m.points[:, 0], {}, None, False),
    "renormalised": (renormalised, {}, None, False),
}
REFUSED = {
    "two heads": lambda m, h: {"a": m.fc(h), "b": m.aux(h)},
    "a pair of heads": lambda m, h: (m.aux(h), m.fc(h)),
    "sigmoid": lambda m, h: (m.fc(h) / 100).sigmoid(),
    "curved": lambda m, h: m.fc(h) ** 3,
    "clamped later": lambda m, h: m.fc(h).clamp(max=float(m.fc(m.body(X[:10])).max())),
}
FINISHES_SERVED = list(FINISHES)
FINISHES |= {name: (finish,) for name, finish in REFUSED.items()}


def loaders(*columns, size=10):
    halves = {"val": slice(0, 50), "test": slice(50, None)}
    parts = {split: TensorDataset(*(c[rows] for c in columns)) for split, rows in halves.items()}
    return {split: DataLoader(part, size) for split, part in parts.items()}


@torch.no_grad()
def chances(model, key=None):
    scores = model.eval()(X) if key is None else model.eval()(X)[key]
    scores = scores if scores.shape[1] > 1 else torch.cat([0 * scores, scores], dim=1)
    return scores.softmax(dim=1).numpy()


def repaired(store):
    rows, options = store.rows, {"head": store.head, "method": "threshold"}
    return wg.repair(store.features, rows["label"], split=rows["split"], **options)


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("finish", FINISHES_SERVED)
def test_the_store_and_the_merged_copy_give_the_models_own_scores(finish, classes, tmp_path):
    (_, told, key, is_plain), net = FINISHES[finish], Net(finish, classes)
    labels, before = torch.arange(90) % max(classes, 2), chances(net, key)
    store = wg.embed(net, loaders(X, labels), tmp_path / "store", **told)
    logits = torch.tensor(store.head(store.features[:]))
    assert_allclose(logits.softmax(dim=1), before, atol=1e-5)

    tiny.changed(repaired(store)).save(tmp_path / "run")
    result = wg.load(tmp_path / "run")
    merged = result.merge_into(net)
    assert_allclose(chances(merged, key), result.predict_proba(store), atol=1e-4)
    assert_allclose(chances(net, key), before, atol=1e-6)
    assert (type(merged) is Net) == is_plain
    with pytest.raises(wg.InputError, match="already merged"):
        result.merge_into(merged)


def test_served_accuracy_is_the_reported_one_in_five_lines(tmp_path):
    net, labels = Net("cosine", 2), (X[:, 0] > 0.5).long()
    store = wg.embed(net, loaders(X, labels, GROUP, size=1), tmp_path / "store")
    result = wg.repair(store, "label", attributes="group", method="group-balanced")
    content = pickle.dumps(result.merge_into(net).cosine)
    assert b"worstgroup" not in content
    served = pickle.loads(content)(net.eval().body(X[50:])).argmax(dim=1)
    assert (served == labels[50:]).double().mean() == pytest.approx(result.after.accuracy)
    assert result.after.accuracy != result.before.accuracy


@pytest.mark.parametrize(
    ("finish", "told", "message"),
    [
        ("two heads", {}, "'a', 'b' of Net each have a head"),
        ("a pair of heads", {}, "0, 1 of Net each have a head"),
        ("two heads", {"output": "c"}, "Choose from: 'a', 'b'"),
        ("tuple", {"layer": "head"}, "no layer 'head'.*'fc'"),
        ("tuple", {"layer": "body.0"}, "not that of the layer 'body.0'.*last layers are 'fc'"),
        ("sigmoid", {}, "not that of a linear"),
        ("curved", {}, "not that of a linear"),
        ("clamped later", {}, "not on later ones|would not follow"),
        ("tuple", {"batch": ["inputs"]}, "have 2 items"),
    ],
)
def test_an_error_names_what_there_is_to_choose_from(finish, told, message, tmp_path):
    with pytest.raises(wg.InputError, match=message):
        wg.embed(Net(finish, 1), loaders(X, GROUP), tmp_path / "store", **told)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 2)

    def forward(self, left, right):
        return self.fc(torch.cat([left, right], dim=1))


class WholeDict(TwoInputs):
    def forward(self, batch):
        return self.fc(batch["x"])


LABELS, SITES = (X[:, 0] > 0).long(), ["north", "south", "east"] * 30
HALVES = X[:, :2], X[:, 2:]


@pytest.mark.parametrize(
    ("kind", "batch", "names"),
    [
        (None, (X, LABELS, SITES), None),
        (None, (SITES, X, GROUP, LABELS), ["group", "inputs", None, "label"]),
        (None, {"image": X, "label": LABELS, "group": SITES}, None),
        (None, {"a": X, "y": LABELS, "g": SITES}, {"a": "inputs", "y": "label", "g": "group"}),
        (None, {"a": X, "y": LABELS, "g": SITES}, ["inputs", "label", "group"]),
        (TwoInputs, (*HALVES, LABELS, SITES), ["inputs", "inputs", "label", "group"]),
        (TwoInputs, (HALVES, LABELS, SITES), None),
        (TwoInputs, {"right": X[:, 2:], "left": X[:, :2], "labels": LABELS, "group": SITES}, None),
        (WholeDict, {"x": X, "label": LABELS, "group": SITES}, "inputs"),
    ],
)
def test_a_batch_gives_inputs_and_columns(kind, batch, names, tmp_path):
    net = nn.Linear(4, 2) if kind is None else kind()
    store = wg.embed(net, {"validation": [batch], "test": [batch]}, tmp_path / "s", batch=names)
    assert_allclose(store.features[:], torch.cat([X, X]))
    split = ["val"] * 90 + ["test"] * 90
    expected = {"label": LABELS.tolist() * 2, "group": SITES * 2, "split": split}
    assert store.rows.to_dict(as_series=False) == expected


def test_tensors_in_lists_and_named_tuples_move_to_the_device():
    from worstgroup.neural.features import moved

    batch = moved({"views": [X, X], "pair": Pair(X, ["a"])}, torch.device("meta"))
    assert all(tensor.is_meta for tensor in (*batch["views"], batch["pair"].hidden))
    assert batch["pair"].scores == ["a"]


def test_each_split_may_bring_its_own_table(tmp_path):
    rows = {"test": {"y": LABELS[50:].numpy()}, "val": {"y": LABELS[:50].numpy()}}
    store = wg.embed(nn.Linear(4, 2), loaders(X), tmp_path / "store", rows=rows)
    assert store.rows["y"].to_list() == LABELS.tolist()
    assert store.rows["split"].to_list() == ["val"] * 50 + ["test"] * 40


@pytest.mark.parametrize("on_head", [True, False])
def test_a_peft_adapter_is_part_of_the_model(on_head, tmp_path):
    peft = pytest.importorskip("peft")
    targets = {"target_modules": ["body.0", "fc"] if on_head else ["body.0"]}
    saved = {} if on_head else {"modules_to_save": ["fc"]}
    config = peft.LoraConfig(r=2, init_lora_weights=False, **targets, **saved)
    net = peft.get_peft_model(Net("temperature", 2), config)
    store = wg.embed(net, loaders(X, LABELS), tmp_path / "store")
    logits = torch.tensor(store.head(store.features[:]))
    assert_allclose(logits.softmax(dim=1), chances(net), atol=1e-5)
    result = tiny.changed(repaired(store))
    assert_allclose(chances(result.merge_into(net)), result.predict_proba(store), atol=1e-4)


def test_the_older_weight_norm_is_merged_into(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        net = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.utils.weight_norm(nn.Linear(6, 2)))
    store = wg.embed(net, loaders(X, LABELS), tmp_path / "store")
    result = tiny.changed(repaired(store))
    assert_allclose(chances(result.merge_into(net)), result.predict_proba(store), atol=1e-4)


def test_a_named_layer_gives_a_backbones_features(tmp_path):
    net = Net("curved", 3).eval()
    store = wg.embed(net, loaders(X, LABELS), tmp_path / "store", head=False, layer="body.1")
    assert_allclose(store.features[:], np.tanh(net.body[0](X).detach().numpy()), atol=1e-6)


def test_one_table_is_dealt_out_to_the_loaders_by_its_split(tmp_path):
    given = {"test": [(X[::2], LABELS[::2])], "val": [(X[1::2], LABELS[1::2])]}
    rows = {"y": LABELS.numpy(), "x": X[:, 0].numpy(), "split": ["test", "valid"] * 45}
    store = wg.embed(nn.Linear(4, 2), given, tmp_path / "store", rows=rows)
    assert_allclose(store.features[:][:, 0], store.rows["x"])

    uneven = {"test": {"y": LABELS[:40].numpy()}, "val": {"y": LABELS[40:].numpy()}}
    with pytest.raises(wg.InputError, match="'test' gave 45 rows, but rows has 40"):
        wg.embed(nn.Linear(4, 2), given, tmp_path / "other", rows=uneven)
    with pytest.raises(wg.InputError, match="different orders"):
        wg.embed(nn.Linear(4, 2), given, tmp_path / "other", rows={"y": LABELS.numpy()})


def test_metadata_of_several_columns_is_kept(tmp_path):
    batch = X, LABELS, torch.stack([GROUP, LABELS], dim=1)
    store = wg.embed(nn.Linear(4, 2), [batch], tmp_path / "store")
    assert store.rows["group_0"].to_list() == GROUP.tolist()


def test_a_dataset_and_torchscript_are_refused_by_name(tmp_path):
    with pytest.raises(wg.InputError, match="Wrap each Dataset"):
        wg.embed(nn.Linear(4, 2), TensorDataset(X, LABELS), tmp_path / "store")
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(nn.Linear(4, 2), X)
    with pytest.raises(wg.InputError, match="TorchScript"):
        wg.embed(traced, loaders(X, LABELS), tmp_path / "store")
