"""A store gives its network's decisions, and an export gives its repair's."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import tiny_networks as tiny
from kinds import kinds, warns
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from tiny_networks import TEXTS, torch, transformers

import worstgroup as wg
from worstgroup.core.correction import Correction


def embedded(folder, labels, texts=TEXTS, **options):
    rows = pl.DataFrame({"text": texts, "y": labels})
    return wg.embed(folder, rows, folder.with_name("store"), text="text", label="y", **options)


def repaired(store):
    base = {"head": store.head, "classes": store.classes}
    return wg.repair(store.features, store.rows["y"], method="threshold", **base)


def planted(result, store):
    """A correction that changes many decisions, and the probabilities that it reports."""
    features = store.features[:]
    weight = np.random.default_rng(1).normal(size=result.correction.weight.shape)
    middle = np.median(
        Correction(weight, np.zeros(2), 0.6).apply(features, store.head(features)), 0
    )
    result = replace(result, correction=Correction(weight, -middle, 0.6))
    return result, result.predict_proba(features)


@pytest.mark.parametrize(
    ("family", "side"), [("GPT2", "left"), ("Bert", "left"), ("XLNet", "right")]
)
def test_padding_changes_neither_the_store_nor_the_export(family, side, tmp_path):
    folder = tiny.save_text_model(tiny.text_model(family), tmp_path / "m", side)
    alone = tiny.text_logits(folder)
    assert np.abs(tiny.text_logits(folder, batch_size=16) - alone).max() > 0.01
    store = embedded(folder, [0, 1] * 40)
    assert_allclose(store.head(store.features[:]), alone, atol=1e-4)
    if family == "GPT2":
        result, reported = planted(repaired(store), store)
        result.export(tmp_path / "new", "transformers", folder)
        served = tiny.text_logits(tmp_path / "new", batch_size=16)
        assert_allclose(softmax(served, axis=1), reported, atol=1e-4)


@pytest.mark.parametrize("family", ["FNet", "ConvBert"])
def test_a_model_that_reads_padding_gets_none(family, tmp_path):
    folder = tmp_path / "m"
    tiny.save_text_model(tiny.text_model(family), folder)
    store = embedded(folder, [0, 1] * 40)
    assert_allclose(store.head(store.features[:]), tiny.text_logits(folder), atol=1e-4)
    with warns("padding-counts"):
        repaired(store).export(tmp_path / "new", "transformers", folder)


def test_roberta_is_cut_to_the_tokens_that_its_positions_hold(tmp_path):
    folder = tiny.save_text_model(tiny.text_model("Roberta"), tmp_path / "m")
    texts = ["a b " * 100, *TEXTS[1:]]
    store = embedded(folder, [0, 1] * 40, texts)
    result, reported = planted(repaired(store), store)
    result.export(tmp_path / "new", "transformers", folder)
    assert_allclose(softmax(tiny.text_logits(tmp_path / "new", texts), 1), reported, atol=1e-4)


@pytest.mark.parametrize(
    ("config", "low", "high", "turn", "stated"),
    [
        ({"num_labels": 1}, "no", "yes", 0, None),
        ({"num_labels": 1}, 0, 1, -2, -2),
        ({"num_labels": 1, "problem_type": "regression"}, 0, 1, 0.5, None),
        ({"num_labels": 1, "problem_type": "regression"}, 1, 2, 1.5, None),
        ({"id2label": {0: "fraud"}}, "genuine", "fraud", 0, None),
        ({"id2label": {0: "fraud"}, "problem_type": "regression"}, "genuine", "fraud", 0.5, None),
    ],
)
def test_one_output_keeps_its_class_and_its_threshold(config, low, high, turn, stated, tmp_path):
    model, folder = tiny.text_model(**config), tmp_path / "m"
    outputs = tiny.text_logits(tiny.save_text_model(model, folder))
    model.classifier.bias.data += turn - float(np.median(outputs))

    def decisions(folder):
        return np.where(tiny.text_logits(folder)[:, 0] > turn, high, low)

    store = embedded(folder, decisions(tiny.save_text_model(model, folder)), threshold=stated)
    result = repaired(store)
    assert result.before.accuracy == 1
    result, _ = planted(result, store)
    result.export(tmp_path / "new", "transformers", folder)
    assert_array_equal(decisions(tmp_path / "new"), result.predict(store.features))
    assert set(decisions(tmp_path / "new")) == {low, high}


@pytest.mark.parametrize(
    ("names", "labels"), [(["spam", "ham"], [0, 1]), (["fraud"], ["bad", "good"])]
)
def test_a_class_order_that_nothing_states_is_refused_until_confirmed(names, labels, tmp_path):
    folder = tiny.save_text_model(tiny.text_model(id2label=dict(enumerate(names))), tmp_path / "m")
    with pytest.raises(wg.InputError, match="head=True"):
        embedded(folder, labels * 40, progress=pytest.fail)
    store = embedded(folder, labels * 40, head=True)
    own = tiny.text_logits(folder)
    margins = np.diff(own) if len(names) == 2 else own
    assert_allclose(np.diff(store.head(store.features[:])), margins, atol=1e-4)


def test_a_threshold_needs_one_output(tmp_path):
    folder = tiny.save_text_model(tiny.text_model(), tmp_path / "m")
    with pytest.raises(wg.InputError, match="one output"):
        embedded(folder, [0, 1] * 40, threshold=0.5)


@pytest.mark.parametrize(
    ("config", "classes"),
    [
        ({"id2label": {0: "YES", 1: "NO"}}, ["yes", "no"]),
        ({"id2label": {0: "1", 1: "0"}}, [1, 0]),
        ({"id2label": {0: "True", 1: "False"}}, [True, False]),
        ({"id2label": {0: "LABEL_1", 1: "LABEL_0"}}, [1, 0]),
        ({"label2id": {"yes": 0, "no": 1}}, ["yes", "no"]),
    ],
)
def test_the_models_class_order_holds_from_store_to_export(config, classes, tmp_path):
    model, folder = tiny.text_model(), tmp_path / "m"
    model.config.update(config)
    logits = tiny.text_logits(tiny.save_text_model(model, folder))
    model.classifier.bias.data[1] -= float(np.median(logits[:, 1] - logits[:, 0]))

    def decisions(folder):
        return np.array(classes)[tiny.text_logits(folder).argmax(axis=1)]

    store = embedded(folder, decisions(tiny.save_text_model(model, folder)))
    result = repaired(store)
    assert result.before.accuracy == 1
    result, _ = planted(result, store)
    result.export(tmp_path / "new", "transformers", folder)
    assert_array_equal(decisions(tmp_path / "new"), result.predict(store.features))


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_bf16_checkpoint_is_judged_and_exported_in_float32(is_loaded, tmp_path):
    folder = tiny.save_text_model(tiny.text_model().bfloat16(), tmp_path / "m")
    store = embedded(folder, [0, 1] * 40)
    assert "widened" in kinds(store.notes)
    result, reported = planted(repaired(store), store)
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    result.export(tmp_path / "new", "transformers", load(folder) if is_loaded else folder)
    assert_allclose(softmax(tiny.text_logits(tmp_path / "new"), axis=1), reported, atol=1e-4)


def test_both_heads_of_a_distilled_model_count(tmp_path):
    folder = tiny.save_image_model("DeiTForImageClassificationWithTeacher", tmp_path / "m")
    paths = tiny.save_images(tmp_path)
    rows = pl.DataFrame({"path": paths, "y": [0, 1] * 20})
    store = wg.embed(folder, rows, tmp_path / "store", image="path")
    assert_allclose(store.head(store.features[:]), tiny.image_logits(folder, paths), atol=1e-4)
    result, reported = planted(repaired(store), store)
    result.export(tmp_path / "new", "transformers", folder)
    assert_allclose(softmax(tiny.image_logits(tmp_path / "new", paths), 1), reported, atol=1e-4)


def test_a_masked_autoencoder_sees_whole_images(tmp_path):
    decoder = {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1}
    folder = tiny.save_image_model("ViTMAEForPreTraining", tmp_path / "m", **decoder)
    rows, state = pl.DataFrame({"path": tiny.save_images(tmp_path, 6)}), torch.get_rng_state()
    one, other = (wg.embed(folder, rows, tmp_path / out, image="path") for out in "ab")
    assert_array_equal(one.features[:], other.features[:])
    assert torch.equal(state, torch.get_rng_state())

    batches = [{"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.arange(2)}]
    with pytest.raises(wg.InputError, match="mask_ratio=0"):
        wg.embed(
            transformers.AutoModel.from_pretrained(folder), batches, tmp_path / "c", head=False
        )


def test_a_loader_whose_padding_counts_is_warned_of(tmp_path):
    folder = tiny.save_text_model(model := tiny.text_model("GPT2"), tmp_path / "m", "left")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS[:8], padding=True, return_tensors="pt"
    )
    with warns("padding-counts"):
        wg.embed(model, [(dict(batch), torch.arange(8) % 2)], tmp_path / "store")


@pytest.mark.parametrize("named_by", [None, "model.safetensors.index.json"])
def test_no_pickle_is_loaded_unasked(named_by, tmp_path, monkeypatch):
    folder = tiny.save_text_model(model := tiny.text_model(), tmp_path / "m")
    result = repaired(embedded(folder, [0, 1] * 40))
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    if named_by:
        files = dict.fromkeys(model.state_dict(), "pytorch_model.bin")
        (folder / named_by).write_text(json.dumps({"metadata": {}, "weight_map": files}))
    rows = pl.DataFrame({"text": TEXTS, "y": [0, 1] * 40})
    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", lambda *_, **__: pytest.fail("A pickle was loaded."))
        with pytest.raises(wg.InputError, match="allow_pickle=True"):
            result.export(tmp_path / "new", "transformers", folder)
        with pytest.raises(wg.InputError, match="allow_pickle=True"):
            embedded(folder, [0, 1] * 40)
        with pytest.raises(wg.InputError, match="allow_pickle=True"):
            wg.train(folder, rows, text="text", label="y", out=tmp_path / "new")
    result.export(tmp_path / "new", "transformers", folder, allow_pickle=True)
    assert (tmp_path / "new/model.safetensors").is_file()


def test_a_module_is_trained_in_the_order_of_its_id2label(tmp_path):
    model, labels = tiny.text_model(id2label={0: "yes", 1: "no"}), ["no", "yes"] * 40
    items = [{"input_ids": torch.tensor([2, 5 + row % 2, 3])} for row in range(80)]
    options = {"learning_rate": 0.02, "epochs": 10, "batch_size": 8}
    result = wg.train(model, items, rows={"y": labels}, label="y", out=tmp_path / "m", **options)
    assert result.classes == ("yes", "no")
    outputs = result.model(torch.tensor([[2, 5, 3], [2, 6, 3]])).logits.argmax(dim=1)
    assert [result.model.config.id2label[i] for i in outputs.tolist()] == ["no", "yes"]


def test_a_trained_decoder_serves_what_was_audited(tmp_path):
    folder = tiny.save_text_model(tiny.text_model("GPT2"), tmp_path / "m", "left")
    split = np.repeat(["train", "val", "test"], [20, 10, 50])
    rows = pl.DataFrame({"text": TEXTS, "y": [0, 1] * 40, "split": split})
    out = tmp_path / "new"
    result = wg.train(folder, rows, text="text", label="y", out=out, epochs=1, bf16=True)
    for batch_size in (1, 16):
        served = wg.audit(rows["y"][30:], tiny.text_logits(out, TEXTS[30:], batch_size))
        assert (served.groups, served.accuracy) == (result.test.groups, result.test.accuracy)


IDENTITIES = ["male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white"]


@pytest.mark.parametrize(
    ("roles", "fitted"),
    [
        ({"attributes": IDENTITIES}, "membership"),
        ({"attributes": [name.upper() for name in IDENTITIES]}, "membership"),
        ({"attributes": "identity_any", "audit_attributes": IDENTITIES}, "crossed"),
    ],
)
def test_civilcomments_is_audited_on_its_16_groups(roles, fitted, tmp_path):
    shares, names = np.random.default_rng(0).random((80, 10)), [*IDENTITIES, "identity_any"]
    pl.DataFrame(shares, ["toxicity", *names]).with_columns(
        comment_text=pl.Series(TEXTS), split=pl.Series(["train", "val", "test", "test"] * 20)
    ).write_csv(tmp_path / "all_data_with_identities.csv")
    folder = tiny.save_text_model(tiny.text_model(), tmp_path / "m")
    result = wg.train(folder, tmp_path, out=tmp_path / "new", method="group-dro", epochs=1, **roles)
    assert len(result.test.groups) == 16
    assert result.plan["grouping"]["kind"] == fitted
