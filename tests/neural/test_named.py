"""Each kind of named model, from raw rows to a run and an export that give the reported answers."""

import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import tiny_networks as tiny
from numpy.testing import assert_allclose
from scipy.special import softmax
from tiny_networks import TEXTS, TOKENS, torch, transformers
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

ROWS = pl.DataFrame(
    {
        "text": TEXTS,
        "y": ["no", "yes"] * 40,
        "split": np.repeat(["train", "val", "test"], [20, 30, 30]),
    }
)
ANSWERS = {"yes": "g", "no": "h"}
CHAT = "[CLS] {{ messages[0]['content'] }} [SEP] {% if add_generation_prompt %}[MASK] {% endif %}"


def repaired(store):
    return tiny.changed(wg.repair(store, "y", method="threshold"))


def require_served(store, inputs, folder):
    """A saved run on raw rows, and the export's own code, give what the store gave."""
    repaired(store).save(folder / "run")
    result = wg.load(folder / "run")
    reported = result.predict_proba(store)
    assert_allclose(result.predict_proba(inputs), reported, atol=1e-4)
    result.export(folder / "served", "transformers")
    served = runpy.run_path(str(folder / "served/classifier.py"))["Classifier"]()
    assert_allclose(served.predict_proba(inputs), reported, atol=1e-4)
    assert served.predict(inputs) == result.predict(store).tolist()
    if hasattr(served.collate, "template"):
        column = np.array(inputs[:4]).reshape(4, -1)
        assert_allclose(served.predict_proba(column), reported[:4], atol=1e-4)
        for wrong in (ROWS, [{"text": "a"}]):
            with pytest.raises(TypeError):
                served.predict(wrong)
        with pytest.raises(wg.InputError, match="is a path"):
            result.predict(str(folder / "run"))
    return result


def run(line):
    return CliRunner().invoke(app, [str(word) for word in line], catch_exceptions=False)


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_class_prompts_give_a_zero_shot_models_own_scores(family, tmp_path):
    folder = tiny.save_image_text_model(family, tmp_path / "model")
    paths = tiny.save_images(tmp_path, 80)
    sixteen_bits = np.random.default_rng(0).integers(2**16, size=(16, 16), dtype=np.uint16)
    tiny.Image.fromarray(sixteen_bits).save(paths[-1])
    rows, prompts = ROWS.with_columns(path=pl.Series(paths)), {"yes": "a b", "no": "c"}
    with pytest.raises(wg.InputError, match="prompts="):
        wg.embed(folder, rows, tmp_path / "store", image="path")
    store = wg.embed(folder, rows, tmp_path / "store", image="path", label="y", prompts=prompts)

    padding = {"padding": "max_length", "max_length": 16, "return_tensors": "pt"}
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(["a b", "c"], **padding).input_ids
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    images = [tiny.Image.open(path) for path in paths[:9]]
    model = transformers.AutoModel.from_pretrained(folder)
    own = model(input_ids=tokens, **processor(images, return_tensors="pt")).logits_per_image
    assert store.classes == ["yes", "no"]
    assert_allclose(store.head(store.features[:9]), own.detach(), atol=1e-4)
    result = require_served(store, paths, tmp_path)
    assert result.predict(images).tolist() == result.predict(store)[:9].tolist()

    (new := tmp_path / "new").mkdir()
    shutil.copy(paths[3], new)
    assert run(["predict", tmp_path / "run", new, "--out", tmp_path / "p.csv"]).exit_code == 0
    assert pl.read_csv(tmp_path / "p.csv").row(0)[:2] == ("3.png", result.predict(store)[3])


def language_model(kind, folder):
    t5 = {"d_ff": 8, "d_kv": 4, "decoder_start_token_id": 1, "num_decoder_layers": 1}
    config = (
        t5 if kind.startswith("T5") else {"max_position_embeddings": 64, "intermediate_size": 8}
    )
    model = tiny.built(kind, **TOKENS, **config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.save_text_model(model, folder))
    tokenizer.chat_template = CHAT if kind.startswith("Llama") else None
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.parametrize(
    "kind", ["T5ForConditionalGeneration", "LlamaForCausalLM", "GPT2LMHeadModel"]
)
def test_answer_words_give_a_prompted_models_own_scores(kind, tmp_path):
    model, tokenizer = language_model(kind, tmp_path / "model")
    asked = {"template": "a {text} b c", "answers": ANSWERS, "max_length": 16}
    store = wg.embed(tmp_path / "model", ROWS, tmp_path / "store", text="text", label="y", **asked)
    room = 10 if tokenizer.chat_template else 11
    for row in (0, 5, 16):  # the last is too long, and the question must outlive the cut
        question = f"a {' '.join(TEXTS[row].split()[:room])} b c"
        if tokenizer.chat_template:
            turn = [{"role": "user", "content": question}]
            batch = tokenizer.apply_chat_template(
                turn, add_generation_prompt=True, return_tensors="pt"
            )
        else:
            batch = tokenizer(question, return_tensors="pt")
        start = {"decoder_input_ids": torch.tensor([[1]])} if kind.startswith("T5") else {}
        own = model(**batch, **start).logits[0, -1, tokenizer.convert_tokens_to_ids(["g", "h"])]
        assert_allclose(store.head(store.features[row]), own.detach(), atol=1e-4)
    require_served(store, TEXTS, tmp_path)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"template": "a b", "answers": ANSWERS}, "must mark where"),
        ({"answers": ANSWERS}, "go with a template"),
        ({"template": "{text}", "answers": {"yes": "g", "maybe": "h"}}, "also holds 'no'"),
        ({"template": "{text}", "answers": ["g", "h"]}, "which is for which"),
        ({"template": "{text}", "answers": {"yes": "g a", "no": "g b"}}, "different tokens"),
        ({"template": "{text}", "answers": {"yes": "g", "no": "zebra"}}, "token of its own"),
        ({"template": "a b c {text}", "answers": ANSWERS, "max_length": 4}, "no text fits"),
    ],
)
def test_words_that_make_no_classifier_are_refused(asked, message, tmp_path):
    language_model("GPT2LMHeadModel", tmp_path / "model")
    with pytest.raises(wg.InputError, match=message):
        wg.embed(tmp_path / "model", ROWS, tmp_path / "store", text="text", label="y", **asked)


def sentence_model(folder, modes, dense):
    """In the files of sentence-transformers 2 to 5, which its later releases read too."""
    sizes = {"vocab_size": len(tiny.WORDS), "pad_token_id": 1, "intermediate_size": 8}
    tiny.save_text_model(tiny.built("BertModel", **sizes), folder)
    steps = {"Transformer": None, "Pooling": {"word_embedding_dimension": 8}}
    every = (
        "cls_token",
        "max_tokens",
        "mean_tokens",
        "mean_sqrt_len_tokens",
        "weightedmean_tokens",
    )
    steps["Pooling"] |= {f"pooling_mode_{mode}": mode in modes for mode in (*every, "lasttoken")}
    if dense:
        tanh = "torch.nn.modules.activation.Tanh"
        steps["Dense"] = {
            "in_features": 8 * len(modes),
            "out_features": 5,
            "activation_function": tanh,
        }
    steps["Normalize"], listed = None, []
    for place, (kind, config) in enumerate(steps.items()):
        path = f"{place}_{kind}" if place else ""
        (folder / path).mkdir(exist_ok=True)
        listed.append(
            {"name": str(place), "path": path, "type": f"sentence_transformers.models.{kind}"}
        )
        if config:
            (folder / path / "config.json").write_text(json.dumps(config))
    if dense:
        layer = torch.nn.Linear(8 * len(modes), 5).state_dict(prefix="linear.")
        pytest.importorskip("safetensors.torch").save_file(
            layer, folder / "2_Dense/model.safetensors"
        )
    general = {"prompts": {"q": "h g "}, "default_prompt_name": "q" if dense else None}
    for name, content in {
        "modules": listed,
        "sentence_bert_config": {"max_seq_length": 12},
        "config_sentence_transformers": general,
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    ("modes", "dense"),
    [
        (["mean_tokens"], False),
        (
            ["cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"],
            True,
        ),
    ],
)
def test_a_sentence_encoder_gives_its_own_embeddings(modes, dense, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    folder = sentence_model(tmp_path / "model", modes, dense)
    own = library.SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    prompts = {"no": "a b", "yes": "c"} if dense else None
    store = wg.embed(folder, ROWS, tmp_path / "store", text="text", label="y", prompts=prompts)
    assert_allclose(store.features[:], own.encode(TEXTS), atol=1e-5)
    if dense:
        cosines = own.similarity(own.encode(TEXTS), own.encode(["a b", "c"]))
        assert_allclose(store.head(store.features[:]), 20 * cosines, atol=1e-4)
    require_served(store, TEXTS, tmp_path)

    own.save(str(tmp_path / "saved"), create_model_card=False)
    again = wg.embed(tmp_path / "saved", ROWS, tmp_path / "again", text="text")
    assert_allclose(again.features[:], store.features[:], atol=1e-5)


def test_an_export_loads_without_this_package_and_is_replaced_after_use(tmp_path):
    folder = sentence_model(tmp_path / "model", ["mean_tokens"], False)
    store = wg.embed(folder, ROWS, tmp_path / "store", text="text", pooling="mean")
    assert np.linalg.norm(store.features[:], axis=1).min() > 1.1
    result = require_served(store, TEXTS, tmp_path)
    unrecorded = wg.repair(store.features[:], ROWS["y"], split=ROWS["split"], method="threshold")
    with pytest.raises(wg.InputError, match="pooling='mean'"):
        unrecorded.predict(wg.embed(folder, ROWS, tmp_path / "own", text="text"))
    code = (tmp_path / "served/classifier.py").read_text()
    assert "worstgroup" not in code
    subprocess.run([sys.executable, "-m", "compileall", "-q", tmp_path / "served"], check=True)
    result.export(tmp_path / "served", "transformers")
    with pytest.raises(OSError, match="no file named"):  # it would be the unrepaired network
        transformers.AutoModel.from_pretrained(tmp_path / "served")


@pytest.mark.parametrize("classes", [2, 5])
def test_a_classifiers_export_keeps_the_length_and_takes_a_fitted_head(classes, tmp_path):
    folder = tiny.save_text_model(tiny.text_model(num_labels=classes), tmp_path / "model")
    store = wg.embed(folder, ROWS, tmp_path / "store", text="text", label="y", max_length=6)
    assert (store.head is None) == (classes == 5)
    result = repaired(store)
    result.export(tmp_path / "served", "transformers")
    served = softmax(tiny.text_logits(tmp_path / "served"), axis=1)
    assert_allclose(served, result.predict_proba(store), atol=1e-4)


def test_a_run_predicts_on_raw_text_in_any_container_and_knows_its_network(tmp_path):
    folder = tiny.save_text_model(tiny.text_model(), tmp_path / "model")
    store = wg.embed(folder, ROWS, tmp_path / "store", text="text", label="y")
    result = repaired(store)
    reported = result.predict_proba(store.features[:])
    for rows in (TEXTS, ROWS, ROWS["text"], np.array(TEXTS)):
        assert_allclose(result.predict_proba(rows), reported, atol=1e-4)
    assert_allclose(result.predict_proba(TEXTS[7]), reported[[7]], atol=1e-4)
    assert_allclose(result.predict_proba(["a", None]), result.predict_proba(["a", ""]))

    with pytest.raises(wg.InputError, match="no column 'text'"):
        result.predict(ROWS.select("y"))

    result.save(tmp_path / "run")
    moved = folder.rename(tmp_path / "moved")
    ROWS.rename({"text": "review"}).write_csv(tmp_path / "new.csv")
    line = ["predict", tmp_path / "run", tmp_path / "new.csv", "--out", tmp_path / "p.csv"]
    assert "no column 'text'" in run([*line, "--model", moved]).stderr
    assert run([*line, "--model", moved, "--text", "review"]).exit_code == 0
    assert_allclose(pl.read_csv(tmp_path / "p.csv").select("p_no", "p_yes"), reported, atol=1e-4)

    other = tiny.save_text_model(tiny.text_model(initializer_range=0.4), tmp_path / "other")
    with pytest.raises(wg.InputError, match="does not give the features"):
        wg.load(tmp_path / "run", model=other).predict(TEXTS)
    with pytest.raises(wg.InputError, match="another model, template or length limit"):
        result.predict(wg.embed(moved, ROWS, tmp_path / "cut", text="text", max_length=5))


def test_an_adapters_folder_is_merged_into_its_base_model(tmp_path):
    peft = pytest.importorskip("peft")
    sizes = {"vocab_size": len(tiny.WORDS), "pad_token_id": 1, "intermediate_size": 8}
    base = tiny.save_text_model(tiny.built("BertModel", **sizes), tmp_path / "base")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    adapted = peft.get_peft_model(model, config).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    rows = ROWS.with_columns(y=np.arange(80) % 3)
    store = wg.embed(tmp_path / "adapter", rows, tmp_path / "store", text="text", label="y")
    batch = transformers.AutoTokenizer.from_pretrained(base)(
        TEXTS, padding=True, return_tensors="pt"
    )
    assert_allclose(store.head(store.features[:]), adapted(**batch).logits.detach(), atol=1e-4)

    result = repaired(store)
    reported = result.predict_proba(store)
    merged = result.merge_into(adapted)
    assert_allclose(merged(**batch).logits.softmax(dim=1).detach(), reported, atol=1e-4)
    for given in (None, adapted):
        result.export(tmp_path / "served", "transformers", given, overwrite=True)
        assert_allclose(softmax(tiny.text_logits(tmp_path / "served"), axis=1), reported, atol=1e-4)
