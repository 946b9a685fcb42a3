from dataclasses import replace

import numpy as np
import pytest
from kinds import warns
from numpy.testing import assert_allclose
from synthetic import spurious
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.core.correction import Correction
from worstgroup.results.export import export, merge_into

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
nn = torch.nn

RNG = np.random.default_rng(0)
ROWS = torch.tensor(RNG.normal(size=(60, 4)), dtype=torch.float32)
TOKENS = {"input_ids": torch.tensor(RNG.integers(5, 12, size=(60, 5)))}
TINY = {"vocab_size": 12, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def probabilities(model, inputs):
    with torch.no_grad():
        logits = model(**inputs).logits if isinstance(inputs, dict) else model(inputs)
    logits = logits if logits.shape[1] > 1 else torch.cat([0 * logits, logits], dim=1)
    return logits.softmax(dim=1).numpy()


def repaired(model, layer, inputs, classes, order=None, from_scores=False):
    """A repair with a planted correction, and its probabilities. `order` permutes its head."""
    seen = []
    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        probabilities(model.eval(), inputs)
    features = seen[0] if seen[0].ndim == 2 else seen[0][:, -1]
    order = slice(None) if order is None else order
    logits = layer(features)[:, order] if from_scores else None
    head = (layer.weight[order], None if layer.bias is None else layer.bias[order])
    base = {"logits": logits, "score_kind": "logits"} if from_scores else {"head": head}
    labels = np.resize(classes, len(features))
    result = wg.repair(features, labels, classes=classes, method="threshold", **base)
    rng, shape = np.random.default_rng(1), result.correction.weight.shape
    correction = Correction(rng.normal(size=shape), rng.normal(size=shape[0]), 0.6)
    result = replace(result, correction=correction)
    return result, result.predict_proba(features, logits)


def bert(**config):
    settings = transformers.BertConfig(intermediate_size=8, initializer_range=0.5, **TINY, **config)
    return transformers.BertForSequenceClassification(settings)


@pytest.mark.parametrize("from_scores", [False, True])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_module_is_copied_with_the_repair_in_its_last_layer(outputs, bias, from_scores):
    model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, outputs, bias=bias))
    classes = list(range(max(outputs, 2)))
    result, expected = repaired(model, model[2], ROWS, classes, from_scores=from_scores)
    before = probabilities(model, ROWS)
    assert_allclose(probabilities(merge_into(result, model), ROWS), expected, atol=1e-5)
    assert_allclose(probabilities(model, ROWS), before, atol=0)


def test_the_layer_is_found_by_its_weights_and_never_guessed():
    main = nn.Linear(4, 2)
    model = nn.ModuleDict({"main": main, "auxiliary": nn.Linear(4, 2)})
    result, expected = repaired(main, main, ROWS, [0, 1])
    merged = merge_into(result, model)
    assert_allclose(probabilities(merged["main"], ROWS), expected, atol=1e-5)
    with pytest.raises(wg.InputError, match="already merged"):
        merge_into(result, merged)
    with pytest.raises(wg.InputError, match="could each be"):
        merge_into(repaired(main, main, ROWS, [0, 1], from_scores=True)[0], model)
    with warns("rounded-head"):
        assert merge_into(result, main.bfloat16()).weight.dtype == torch.bfloat16


@pytest.mark.parametrize("from_scores", [False, True])
def test_the_models_own_class_order_is_kept(from_scores):
    model = bert(id2label={0: "c", 1: "a", 2: "b"})
    result, expected = repaired(
        model, model.classifier, TOKENS, ["a", "b", "c"], [1, 2, 0], from_scores
    )
    merged = merge_into(result, model)
    assert merged.config.id2label == {0: "c", 1: "a", 2: "b"}
    assert_allclose(probabilities(merged, TOKENS), expected[:, [2, 0, 1]], atol=1e-5)


def test_a_repair_that_misread_the_class_order_is_refused():
    model = bert(id2label={0: "b", 1: "a"})
    with pytest.raises(wg.InputError, match="took them for 'a', 'b'"):
        merge_into(repaired(model, model.classifier, TOKENS, ["a", "b"])[0], model)


def test_the_command_writes_a_text_model_with_its_tokenizer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, words = bert(), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefg"]
    model.save_pretrained("base")
    result, expected = repaired(model, model.classifier, TOKENS, ["no", "yes"])
    result.save("run")

    def run(out):
        line = f"export run --to transformers --model base --out {out}"
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)

    assert "No tokenizer" in run("new").stderr
    transformers.BertTokenizer(vocab={w: j for j, w in enumerate(words)}).save_pretrained("base")
    model.save_pretrained("other")
    assert [run(out).exit_code for out in ("new", "base", "other")] == [0, 2, 2]
    loaded = transformers.AutoModelForSequenceClassification.from_pretrained("new")
    assert loaded.config.id2label == {0: "no", 1: "yes"}
    assert_allclose(probabilities(loaded, TOKENS), expected, atol=1e-5)
    assert transformers.AutoTokenizer.from_pretrained("new")("a c")["input_ids"] == [2, 5, 7, 3]


def test_an_image_model_keeps_its_processor(tmp_path):
    pytest.importorskip("PIL")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "base")
    (tmp_path / "base/preprocessor_config.json").write_text(
        '{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}'
    )
    load = transformers.AutoModelForImageClassification.from_pretrained
    model, images = load(tmp_path / "base"), {"pixel_values": torch.randn(60, 3, 16, 16)}
    result, expected = repaired(model, model.classifier[1], images, ["land", "water"])
    export(result, tmp_path / "new", "transformers", model)
    assert_allclose(probabilities(load(tmp_path / "new"), images), expected, atol=1e-5)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "new", backend="pil")
    assert processor.size["shortest_edge"] == 16


def test_a_head_without_a_bias_survives_from_pretrained_or_is_refused(tmp_path):
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    model = transformers.GPT2ForSequenceClassification(transformers.GPT2Config(**TINY, **tokens))
    result, expected = repaired(model, model.score, TOKENS, [0, 1])
    export(result, tmp_path / "new", "transformers", model)
    loaded = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "new")
    assert_allclose(probabilities(loaded, TOKENS), expected, atol=1e-4)

    config = transformers.LlamaConfig(intermediate_size=8, **TINY, **tokens)
    model = transformers.LlamaForSequenceClassification(config)
    with pytest.raises(wg.InputError, match="no place for one"):
        merge_into(repaired(model, model.score, TOKENS, [0, 1])[0], model)


def test_an_export_to_transformers_needs_a_transformers_model(tmp_path):
    with pytest.raises(wg.InputError, match="needs the transformers model"):
        spurious().repair().export(tmp_path / "out", "transformers")
