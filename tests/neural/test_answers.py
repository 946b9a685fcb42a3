"""Models that answer in words, and stores that remember what to ask them about."""

import shutil

import numpy as np
import polars as pl
import pytest
import tiny_networks as tiny
from kinds import warns
from tiny_networks import TEXTS, TOKENS, WORDS, torch, transformers

import worstgroup as wg
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.stores.media import Media
from worstgroup.inputs.stores.store import write_store
from worstgroup.neural.answers import model_answers

NLI = {"id2label": {0: "neutral", 1: "ENTAILMENT", 2: "contradiction"}}
SOME = Media("text", pl.DataFrame({"text": [*TEXTS[:10], None, "a b " * 200]}))


def ask(model, media, descriptions=("b", "c d", "e."), **options):
    rows = np.arange(len(media.table))
    return model_answers(str(model), media, rows, descriptions, attribute="f", **options)


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_an_image_text_model_answers_as_its_own_logits_do(family, tmp_path):
    folder, paths = (
        tiny.save_image_text_model(family, tmp_path / "model"),
        tiny.save_images(tmp_path, 20),
    )
    answers = ask(folder, Media("image", pl.DataFrame({"path": [*paths, "missing.png"]})))
    padding = {"padding": "max_length", "max_length": 16, "return_tensors": "pt"}
    captions = ["a photo of b.", "a photo of c d.", "e."]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(captions, **padding)["input_ids"]
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = processor([tiny.Image.open(path) for path in paths], return_tensors="pt")
    own = transformers.AutoModel.from_pretrained(folder)(input_ids=tokens, **pixels)
    assert answers.tolist() == [*own.logits_per_image.argmax(dim=1).tolist(), -1]


def test_an_entailment_model_picks_the_likeliest_claim(tmp_path):
    model = tiny.text_model(**NLI)
    answers = ask(tiny.save_text_model(model, tmp_path), SOME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text, answer in zip(TEXTS[:10], answers, strict=False):
        pairs = [
            tokenizer(text, c, return_tensors="pt") for c in ("The f is b.", "The f is c d.", "e.")
        ]
        assert answer == np.argmax([model(**p).logits.softmax(1)[0, 1].item() for p in pairs])
    assert len(set(answers)) > 1


def test_instruction_models_answer_every_text_and_one_that_only_continues_is_refused(tmp_path):
    t5 = {"d_ff": 8, "d_kv": 4, "decoder_start_token_id": 1, "num_decoder_layers": 1}
    tiny.save_text_model(tiny.built("T5ForConditionalGeneration", **TOKENS, **t5), tmp_path / "t5")
    causal = tiny.built("GPT2LMHeadModel", **TOKENS, n_positions=64)
    tiny.save_text_model(causal, tmp_path / "gpt")
    with pytest.raises(wg.InputError, match="no chat template"):
        ask(tmp_path / "gpt", SOME)
    (tmp_path / "gpt" / "chat_template.jinja").write_text("{{ messages[0].content }} h")
    for name in ("t5", "gpt"):
        assert set(ask(tmp_path / name, SOME)) <= {0, 1, 2}
    with pytest.raises(wg.InputError, match="Shorten them"):
        ask(tmp_path / "gpt", SOME, ["a " * 60, "b"])


def test_other_models_and_pickles_are_refused(tmp_path):
    model = tiny.text_model()
    folder, images = tiny.save_text_model(model, tmp_path / "m"), Media("image", SOME.table)
    with pytest.raises(wg.InputError, match="Name an entailment model"):
        ask(folder, SOME)
    with pytest.raises(wg.InputError, match="Name an image-text model"):
        ask(folder, images)
    with pytest.raises(wg.InputError, match="all different"):
        ask(folder, SOME, ["a", "a "])
    tiny.save_text_model(model := tiny.text_model(**NLI), folder)
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(wg.InputError, match="allow_pickle=True"):
        ask(folder, SOME)
    assert len(ask(folder, SOME, allow_pickle=True)) == 12


def test_a_store_moved_with_its_images_shows_them_and_has_words_ranked(tmp_path):
    (old := tmp_path / "old").mkdir()
    paths = tiny.save_images(old, 80)
    for path in paths[1::2]:
        tiny.Image.open(path).point(lambda value: value // 8).save(path)
    vit = tiny.save_image_model("ViTModel", tmp_path / "vit")
    wg.embed(
        vit, {"file": ["missing.png", *paths]}, old / "store", image="file", skip_unreadable=True
    )
    shutil.move(old, new := tmp_path / "new")
    store = wg.open_store(new / "store")
    assert store.media.inputs([3]) == [new.resolve() / "3.png"]

    found = wg.discover([1] * 80, [1, 0] * 40, table={"dark": [0, 1] * 40}, classes=[0, 1])
    model = tiny.save_image_text_model("CLIP", tmp_path / "clip")
    found.save_report(tmp_path / "page.html", show=store, words=model, word_list=WORDS[5:])
    page = (tmp_path / "page.html").read_text()
    assert page.count("data:image/jpeg") == 24 and 'class="word"' in page


def test_texts_outside_the_rows_are_kept_and_a_users_own_media_file_is_left_alone(tmp_path):
    rows, pairs = pl.DataFrame({"y": [0, 1]}), [("a", "b"), ("c", "")]
    for _ in range(2):
        write_store(tmp_path, [np.eye(2)], rows, source=Source(rows, "text", pairs))
    assert wg.open_store(tmp_path).media.inputs([1, 0]) == pairs[::-1]
    pl.DataFrame({"text": ["a"]}).write_parquet(tmp_path / "media.parquet")
    with warns("unusable-record"):
        assert wg.open_store(tmp_path).media is None
    (tmp_path / "media.json").write_text("[]")
    assert wg.open_store(tmp_path).media is None
    with pytest.raises(wg.InputError, match="overwrite=True"):
        write_store(tmp_path, [np.eye(2)], rows)
