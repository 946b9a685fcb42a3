import json
import os
import pickle
import platform
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from kinds import kinds, note, warns
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")
models = pytest.importorskip("worstgroup.neural.pretrained")
embedder = pytest.importorskip("worstgroup.neural.embedder")
nn, DataLoader = torch.nn, torch.utils.data.DataLoader

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_text_model(folder, kind="BertForSequenceClassification", **config):
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    sizes = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 24}
    model(model.config_class(**sizes, initializer_range=0.5, **config)).save_pretrained(folder)
    transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("bert"), id2label={0: "yes", 1: "no"})


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=5)
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS[5:], rng.integers(1, 30))) for _ in range(150)]
    return pl.DataFrame({"a": texts, "b": texts[::-1], "y": ["no", "yes"] * 75})


@pytest.fixture
def images(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(20):
        path = tmp_path / "images" / ("cat", "dog")[number // 10] / f"{number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(20, 24, 3), dtype=np.uint8)).save(path)
    return tmp_path / "images"


def plain(folder, auto, *texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(*texts, padding=True, truncation=True, max_length=24, return_tensors="pt")
    with torch.no_grad():
        return auto.from_pretrained(folder)(**batch)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.3)])
def test_the_head_gives_the_logits_of_text_pairs_in_row_order(
    bert, table, tmp_path, bf16, tolerance
):
    store = wg.embed(bert, table, tmp_path / "s", text="a", text_pair="b", bf16=bf16)
    auto = transformers.AutoModelForSequenceClassification
    expected = plain(bert, auto, table["a"].to_list(), table["b"].to_list()).logits
    np.testing.assert_allclose(store.head(store.features[:]), expected, atol=tolerance)
    assert store.classes == ["yes", "no"]


def test_a_decoder_gives_its_last_tokens_features(table, tmp_path):
    folder = save_text_model(tmp_path / "m", "GPT2ForSequenceClassification", pad_token_id=0)
    store = wg.embed(folder, table, tmp_path / "s", text="a")
    auto = transformers.AutoModelForSequenceClassification
    expected = plain(folder, auto, table["a"].to_list()).logits
    np.testing.assert_allclose(store.head(store.features[:]), expected, atol=1e-4)


def test_a_sentence_encoder_gives_the_mean_token_and_no_head(table, tmp_path):
    folder = save_text_model(tmp_path / "m", "BertModel")
    store = wg.embed(folder, table, tmp_path / "s", text="a")
    hidden = plain(folder, transformers.AutoModel, [table["a"][3]]).last_hidden_state
    np.testing.assert_allclose(store.features[3], hidden[0].mean(dim=0), atol=1e-4)
    assert store.head is None


def test_a_head_for_another_task_is_left_out(bert, table, resnet, images, tmp_path):
    other = table.with_columns(y=pl.col("y").replace({"no": "cat", "yes": "dog"}))
    assert wg.embed(bert, other, tmp_path / "s", text="a", label="y").head is None
    assert wg.embed(bert, other, tmp_path / "h", text="a", head=True).classes == ["yes", "no"]
    arguments = ["embed", resnet, images, "--out", tmp_path / "t", "--json"]
    facts = json.loads(CliRunner().invoke(app, list(map(str, arguments))).stdout)
    assert (facts["rows"], facts["features"], facts["head"]) == (20, 8, False)


def test_an_unreadable_image_is_named_and_shifts_nothing(resnet, images, tmp_path):
    whole = wg.embed(resnet, images, tmp_path / "whole", batch_size=2)
    (images / "cat/03.png").write_bytes((images / "cat/03.png").read_bytes()[:200])
    with pytest.raises(wg.InputError, match=r"03\.png"):
        wg.embed(resnet, images, tmp_path / "s", batch_size=2)
    assert [path.name for path in (tmp_path / "s").iterdir()] == [".parts"]
    with warns("unreadable-images") as said:
        store = wg.embed(resnet, images, tmp_path / "s", batch_size=2, skip_unreadable=True)
    assert "03.png" in said[0]
    kept = np.arange(20) != 3
    assert store.rows.equals(whole.rows.filter(kept))
    np.testing.assert_allclose(store.features[:], whole.features[kept], atol=1e-5)


DIES_MIDWAY = """
import os, signal, worstgroup as wg, sys
kill = lambda step, done, total: done > 100 and os.kill(os.getpid(), signal.SIGKILL)
wg.embed(*sys.argv[1:], text="a", batch_size=1, progress=kill)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_run_resumes_to_the_same_store(bert, table, tmp_path):
    options = {"text": "a", "batch_size": 1}
    table.write_parquet(tmp_path / "t.parquet")
    command = [sys.executable, "-c", DIES_MIDWAY, bert, tmp_path / "t.parquet", tmp_path / "s"]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert [path.name for path in (tmp_path / "s").iterdir()] == [".parts"]
    resumed = wg.embed(bert, table, tmp_path / "s", **options)
    assert " 64 " in note(resumed.notes, "resumed")
    wg.embed(bert, table, tmp_path / "whole", **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s", "t.parquet", "whole"]
    assert not (tmp_path / "s/.parts").exists()
    for file in (tmp_path / "whole").iterdir():
        assert file.read_bytes() == (tmp_path / "s" / file.name).read_bytes()


def interrupt(step, done, total):
    if done > total / 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize("change", ["text", "weights", "length", "image"])
def test_work_on_other_inputs_is_not_reused(bert, table, resnet, images, tmp_path, change):
    model, data, options = shutil.copytree(bert, tmp_path / "m"), table, {"text": "a"}
    if change == "image":
        model, data, options = resnet, images, {}
    with pytest.raises(KeyboardInterrupt):
        wg.embed(model, data, tmp_path / "s", batch_size=1, progress=interrupt, **options)
    if change == "text":
        data = table.reverse()
    elif change == "weights":
        loaded = models.load_pretrained(bert, "text")
        loaded.module.bert.pooler.dense.bias.data += 1
        loaded.save(model)
    elif change == "length":
        options["max_length"] = 5
    else:
        shutil.copy(images / "dog/19.png", images / "cat/00.png")
    assert "resumed" not in kinds(
        wg.embed(model, data, tmp_path / "s", batch_size=1, **options).notes
    )


def test_workers_load_the_model_once_and_give_the_same_store(bert, table, tmp_path, monkeypatch):
    class Pickling(ThreadPoolExecutor):
        def submit(self, *call):
            return super().submit(*pickle.loads(pickle.dumps(call)))

    local = wg.embed(bert, table, tmp_path / "local", text="a", batch_size=1)
    loads, load = [], embedder.read_named
    monkeypatch.setattr(embedder, "read_named", lambda *a, **k: loads.append(a) or load(*a, **k))
    monkeypatch.setattr("worstgroup.neural.embedding.writer._SHARD_BYTES", 1)
    with Pickling(2) as pool:
        store = wg.embed(bert, table, tmp_path / "s", text="a", batch_size=1, executor=pool)
    np.testing.assert_array_equal(store.features[:], local.features[:])
    assert len(store.features.shards) == 3
    assert len(loads) == 2  # the caller's and the worker's


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_worker_without_the_model_is_named(bert, table, tmp_path, is_replaced):
    folder = shutil.copytree(bert, tmp_path / "model")

    class Elsewhere(ThreadPoolExecutor):
        def submit(self, *call):
            (folder / "model.safetensors").unlink()
            if is_replaced:
                save_text_model(folder, intermediate_size=4)
            return super().submit(*call)

    with Elsewhere(1) as pool, pytest.raises(wg.InputError, match="same model files") as raised:
        wg.embed(folder, table, tmp_path / "s", text="a", executor=pool)
    assert f"{platform.node()} cannot load {folder}" in str(raised.value)
    assert "--" not in str(raised.value)


def test_a_trained_folders_split_is_used_for_the_same_rows_only(bert, table, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "m")
    seen = table.with_columns(split=pl.Series(["train", "adapt", "test"] * 50))
    seen.write_parquet(folder / "rows.parquet")
    store = wg.embed(folder, table.with_columns(split=0), tmp_path / "s", text="a")
    assert store.rows.equals(seen)
    assert "training-split" in kinds(store.notes)
    assert "split" not in wg.embed(folder, table.reverse(), tmp_path / "t", text="a").rows.columns


def loader(**options):
    inputs = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
    return DataLoader(torch.utils.data.TensorDataset(inputs, torch.arange(10) % 2), 2, **options)


def test_any_module_resumes_and_is_left_as_it_was(tmp_path):
    module = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 2), nn.LogSoftmax(1))
    with pytest.raises(KeyboardInterrupt):
        wg.embed(module, loader(), tmp_path / "s", progress=interrupt)
    store = wg.embed(module, loader(), tmp_path / "s")
    expected = module[0](loader().dataset.tensors[0]).detach()
    np.testing.assert_allclose(store.features[:], expected, atol=1e-6)
    np.testing.assert_array_equal(store.head.weight, module[2].weight.detach())
    assert store.rows["label"].to_list() == [0, 1] * 5
    assert " 6 " in note(store.notes, "resumed")
    assert module[1].training
    assert not module[2]._forward_hooks


def test_a_module_that_does_not_end_in_its_head_is_refused_or_is_a_backbone(tmp_path):
    module = nn.Sequential(nn.Linear(3, 5), nn.Softmax(1))
    with pytest.raises(wg.InputError, match="softmax"):
        wg.embed(module, loader(), tmp_path / "s")
    assert wg.embed(module, loader(), tmp_path / "s", head=False).features.shape == (10, 5)


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"shuffle": True}, None, "shuffle=False"),
        ({"drop_last": True}, None, "drop_last=False"),
        ({}, {"y": [0, 1]}, "gave 10 rows"),
    ],
)
def test_rows_must_match_the_loader(tmp_path, options, rows, message):
    with pytest.raises(wg.InputError, match=message):
        wg.embed(nn.Linear(3, 2), loader(**options), tmp_path / "s", rows=rows)


def test_a_matching_head_is_reordered_to_the_classes(bert):
    own, wanted = (models.load_pretrained(bert, "text", order) for order in (None, ["no", "yes"]))
    batch = pickle.loads(pickle.dumps(own.collate))([("a b",)])
    torch.testing.assert_close(wanted.module(**batch).logits, own.module(**batch).logits.flip(1))
    assert wanted.module.config.id2label == {0: "no", 1: "yes"}


def test_pickled_weights_need_the_flag(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    weights = models.load_pretrained(bert, "text").module.state_dict()
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(wg.InputError, match="allow_pickle=True"):
        models.load_pretrained(folder, "text")
    models.load_pretrained(folder, "text", allow_pickle=True)


def test_a_missing_extra_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setattr("worstgroup.core.errors.find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"pip install .*\[torch\]"):
        wg.embed("model", "data", tmp_path / "s")
