"""Embed reviews with a Hugging Face classifier, repair it, and export it for transformers alone."""

import itertools
import tempfile

import polars as pl
from transformers import pipeline

import worstgroup as wg

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

# A model trained on film reviews can miss praise and blame that are only implied.
PHRASES = {
    ("POSITIVE", "plain"): ["is excellent", "works well", "is a joy to use", "looks great"],
    ("NEGATIVE", "plain"): ["is awful", "works badly", "is a pain to use", "looks ugly"],
    ("POSITIVE", "implied"): [
        "makes no noise",
        "never breaks",
        "costs little",
        "uses little power",
    ],
    ("NEGATIVE", "implied"): [
        "heats up quickly",
        "breaks easily",
        "costs a fortune",
        "loves to jam",
    ],
}
THINGS = ["kettle", "printer", "fan", "drill", "laptop"]
reviews = pl.DataFrame(
    {"review": f"{start} {thing} {phrase}.", "sentiment": sentiment, "style": style}
    for (sentiment, style), phrases in PHRASES.items()
    for start, thing, phrase in itertools.product(["The", "This", "My", "Our new"], THINGS, phrases)
)

with tempfile.TemporaryDirectory() as folder:
    store = wg.embed(MODEL, reviews, f"{folder}/store", text="review", label="sentiment")
    result = wg.repair(
        store.features,
        reviews["sentiment"],
        head=store.head,
        classes=store.classes,
        attributes=reviews["style"],
    )
    print(result)

    result.export(f"{folder}/repaired", to="transformers", model=MODEL)
    served = pipeline("text-classification", f"{folder}/repaired")
    labels = [answer["label"] for answer in served(reviews["review"].to_list(), batch_size=64)]
    agreement = (result.predict(store.features) == labels).mean()
print(f"The exported model agrees with the repair on {agreement:.0%} of the reviews.")
