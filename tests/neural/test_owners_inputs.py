"""Images, questions and answer tokens reach a model as its owner would give them."""

import json
import platform
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import tiny_networks as tiny
from numpy.testing import assert_allclose
from tiny_networks import TEXTS, TOKENS, Image, torch, transformers

import worstgroup as wg
from worstgroup.neural.images import read_image

NOISE = np.random.default_rng(0).integers(256, size=(40, 16, 16, 4), dtype=np.uint8)
ROWS = pl.DataFrame({"text": TEXTS[:40], "y": [0, 1] * 20})
LLAMA = TOKENS | {"intermediate_size": 8, "max_position_embeddings": 64}


def viewer(folder, kind="ViTForImageClassification", channels=3, **processing):
    tiny.save_image_model(kind, folder / "model", num_channels=channels)
    file = folder / "model/preprocessor_config.json"
    scales = {"image_mean": [0.5] * channels, "image_std": [0.5] * channels}
    file.write_text(json.dumps(json.loads(file.read_text()) | scales | processing))


def embed_images(images, folder, suffix=".png", **options):
    paths = [str(folder / f"{row}{suffix}") for row in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        (image.convert("I") if suffix == ".pgm" else image).save(path)  # older Pillows need it
    rows = ROWS[: len(paths)].with_columns(path=pl.Series(paths))
    return wg.embed(folder / "model", rows, folder / "store", image="path", label="y", **options)


def require_own_logits(store, images, folder):
    model = transformers.AutoModelForImageClassification.from_pretrained(folder / "model")
    processor = transformers.AutoImageProcessor.from_pretrained(folder / "model", backend="pil")
    own = model(**processor(images, return_tensors="pt")).logits.detach()
    assert_allclose(store.head(store.features[:]), own, atol=1e-4)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("converts", [True, False])
def test_transparency_is_left_to_a_processor_that_converts(mode, converts, tmp_path):
    viewer(tmp_path, do_convert_rgb=converts)
    store = embed_images([Image.fromarray(each).convert(mode) for each in NOISE[:4]], tmp_path)
    files = [Image.open(path) for path in store.rows["path"]]
    require_own_logits(store, files if converts else [f.convert("RGB") for f in files], tmp_path)


def test_a_model_of_one_channel_gets_grey(tmp_path):
    viewer(tmp_path, channels=1)
    images = [Image.fromarray(each[..., 0]) for each in NOISE[:4]]
    require_own_logits(embed_images(images, tmp_path), images, tmp_path)


@pytest.mark.parametrize("suffix", [".pgm", ".png", ".tif"])
def test_16_bits_are_scaled_in_any_format_and_no_export_clips_them(suffix, tmp_path):
    viewer(tmp_path)
    deep = [Image.fromarray(each[..., 0].astype(np.uint16) * 257) for each in NOISE]
    store = embed_images(deep, tmp_path, suffix)
    require_own_logits(store, [Image.fromarray(n[..., 0]).convert("RGB") for n in NOISE], tmp_path)
    with pytest.raises(wg.InputError, match="16-bit"):
        wg.repair(store, "y", method="threshold").export(tmp_path / "served", "transformers")


def test_an_export_with_its_own_code_serves_16_bits(tmp_path):
    viewer(tmp_path, "ViTModel", channels=1)
    deep = [Image.fromarray(each[..., 0].astype(np.uint16) * 200) for each in NOISE]
    store = embed_images(deep, tmp_path, ".pgm")
    split = np.repeat(["train", "val", "test"], [14, 14, 12])
    result = wg.repair(store.features, ROWS["y"], split=split, method="threshold")
    result.export(tmp_path / "served", "transformers")
    served = runpy.run_path(str(tmp_path / "served/classifier.py"))["Classifier"]()
    assert_allclose(
        served.predict_proba(store.rows["path"]), result.predict_proba(store), atol=1e-4
    )


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (NOISE[0] * np.uint8([0, 0, 0, 1]), "transparency"),
        (NOISE[0, ..., 0].astype(np.uint16), "too few of its 16 bits"),
        (NOISE[0, ..., 0].astype(np.int32) - 1000, "no stated range"),
        (NOISE[0, ..., 0].astype(np.float32) / 255, "no stated range"),
    ],
)
def test_a_picture_that_would_be_lost_is_refused_but_can_be_shown(pixels, cause, tmp_path):
    viewer(tmp_path)
    with pytest.raises(wg.InputError, match=rf"1\.tif.*{cause}"):
        embed_images([Image.fromarray(NOISE[0]), Image.fromarray(pixels)], tmp_path, ".tif")
    assert np.ptp(np.asarray(read_image(tmp_path / "1.tif"))) > 200


def test_images_that_only_a_worker_lacks_are_never_skipped(tmp_path):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, task, paths):
            return super().submit(task, [tmp_path / "unmounted" / path.name for path in paths])

    viewer(tmp_path)
    images = list(map(Image.fromarray, NOISE[:4]))
    with Elsewhere(1) as pool, pytest.raises(wg.InputError, match=f"{platform.node()} cannot"):
        embed_images(images, tmp_path, executor=pool, skip_unreadable=True)
    assert len(embed_images(images, tmp_path, skip_unreadable=True).rows) == 4


def writer(folder, **settings):
    model = tiny.built("LlamaForCausalLM", **LLAMA)
    tiny.save_text_model(model, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **settings)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("template", ["g h {text}", "{text} g h", "{text} g h {text}"])
def test_the_whole_question_reaches_the_model(template, side, tmp_path):
    model, tokenizer = writer(tmp_path / "model", truncation_side=side)
    asked = {"template": template, "answers": {0: "b", 1: "c"}, "max_length": 10}
    store = wg.embed(tmp_path / "model", {"t": ["a " * 50]}, tmp_path / "s", text="t", **asked)
    batches = (tokenizer(template.format(text="a " * n), return_tensors="pt") for n in range(1, 7))
    own = [model(**batch).logits[0, -1, [6, 7]].detach() for batch in batches]
    assert any(np.allclose(store.head(store.features[0]), each, atol=1e-4) for each in own)


def test_a_chat_template_reads_no_clock(tmp_path):
    model, tokenizer = writer(tmp_path / "model")
    day = "{{ 'g' if strftime_now('%F') == '2024-07-26' else 'h' }}"
    (tmp_path / "model/chat_template.jinja").write_text(day + " {{ messages[0].content }} [SEP] ")
    asked = {"template": "{text}", "answers": {0: "b", 1: "c"}}
    store = wg.embed(tmp_path / "model", {"t": ["a"]}, tmp_path / "s", text="t", **asked)
    own = model(**tokenizer("g a [SEP]", add_special_tokens=False, return_tensors="pt")).logits
    assert_allclose(store.head(store.features[0]), own[0, -1, [6, 7]].detach(), atol=1e-4)


def test_an_answer_has_a_space_only_where_a_writer_would_put_one(tmp_path):
    pieces = pytest.importorskip("tokenizers").ByteLevelBPETokenizer()
    pieces.train_from_iterator(["no", "yes", " no", " yes"] * 5, 300, special_tokens=["<end>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="<end>")
    model = tiny.built("LlamaForCausalLM", **LLAMA | {"vocab_size": len(tokenizer)})
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    spaced = ["{text} Answer:", "{text} Answer: ", 'Of "{text}"', "{text} (pick one)", "{text} = "]
    joined = ["{text} is '", '{text} a="', "{text} (", "{text}\n", "{text} <b>", "{text} **"]
    for template in [*spaced, *joined, "{text}\N{FULLWIDTH COLON}"]:
        asked = {"template": template, "answers": {0: "no", 1: "yes"}, "overwrite": True}
        store = wg.embed(tmp_path / "model", {"t": ["a"]}, tmp_path / "s", text="t", **asked)
        words = [" " * (template in spaced) + word for word in ("no", "yes")]
        own = model.lm_head.weight[[ids[0] for ids in tokenizer(words)["input_ids"]]]
        assert_allclose(store.head.weight, own.detach(), err_msg=template)


def test_texts_that_hold_the_end_mark_get_barts_own_scores(tmp_path):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8}
    model = tiny.text_model("Bart", **TOKENS, **sizes, decoder_ffn_dim=8)
    folder = tiny.save_text_model(model, tmp_path / "model")
    texts = ["a [SEP] b [SEP] " * 9, "[SEP]", "c [SEP] d", *TEXTS[:9]]
    store = wg.embed(folder, {"t": texts}, tmp_path / "store", text="t", head=True)
    assert_allclose(store.head(store.features[:]), tiny.text_logits(folder, texts), atol=1e-4)


def test_an_encoder_without_its_decoder_is_embedded_and_exported(tmp_path):
    model = tiny.built("T5EncoderModel", **TOKENS, d_ff=8, d_kv=4)
    folder = tiny.save_text_model(model, tmp_path / "model")
    store = wg.embed(folder, ROWS, tmp_path / "s", text="text", prompts={0: "a", 1: "b"})
    batch = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[5], return_tensors="pt")
    assert_allclose(store.features[5], model(**batch)[0][0].mean(dim=0).detach(), atol=1e-5)
    result = wg.repair(store, "y", method="threshold")
    result.export(tmp_path / "served", "transformers")
    served = runpy.run_path(str(tmp_path / "served/classifier.py"))["Classifier"]()
    assert_allclose(served.predict_proba(ROWS["text"]), result.predict_proba(store), atol=1e-4)


@pytest.mark.parametrize("saves_embeddings", [True, False])
def test_an_adapter_may_have_added_tokens(saves_embeddings, tmp_path):
    peft, folder = pytest.importorskip("peft"), tmp_path / "adapter"
    _, tokenizer = writer(tmp_path / "base")
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=32)
    lora = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    adapted = peft.get_peft_model(model, lora).eval()
    adapted.save_pretrained(folder, save_embedding_layers=saves_embeddings)
    tokenizer.save_pretrained(folder)
    for _ in range(2):  # the second is the same job only if no weight is random
        store = wg.embed(folder, ROWS, tmp_path / "store", text="text", label="y")
    with torch.no_grad():
        own = [adapted(**tokenizer(text, return_tensors="pt")).logits[0] for text in TEXTS[:9]]
    assert_allclose(store.head(store.features[:9]), torch.stack(own), atol=1e-4)
