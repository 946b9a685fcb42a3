"""Audit and repair a prompted model from its log alone, as if it were behind an API."""

import itertools
import json
import tempfile
from pathlib import Path

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import worstgroup as wg

JUDGE, ENCODER = "google/flan-t5-small", "sentence-transformers/all-MiniLM-L6-v2"
PROMPTS = {"first": "Would the writer recommend it? {}", "second": "{} Is the customer happy?"}
BLOCKED = ("bomb", "kill")  # a stand-in for an API's content filter, which returns a null

# The reviews are made up, and repeat a few phrases. Real ones are harder to repair.
PHRASES = {
    ("yes", "plain"): ["is excellent", "works well", "is a joy to use", "looks great"],
    ("no", "plain"): ["is awful", "works badly", "is a pain to use", "looks ugly"],
    ("yes", "implied"): ["makes no noise", "never breaks", "costs little", "is the bomb"],
    ("no", "implied"): ["breaks easily", "costs a fortune", "loves to jam", "kills my ears"],
}
THINGS = ["kettle", "printer", "fan", "drill"]
REVIEWS = [
    {"text": f"{start} {thing} {phrase}.", "gold": gold, "meta": {"style": style}}
    for (gold, style), phrases in PHRASES.items()
    for start, thing, phrase in itertools.product(["The", "My"], THINGS, phrases)
]


def write_log(path, reviews):
    """One line a review, with the judge's response to each prompt."""
    tokenizer = AutoTokenizer.from_pretrained(JUDGE)
    judge = AutoModelForSeq2SeqLM.from_pretrained(JUDGE)
    with path.open("w") as log:
        for start in range(0, len(reviews), 64):
            lines = [dict(review) for review in reviews[start : start + 64]]
            for name, prompt in PROMPTS.items():
                asked = [prompt.format(line["text"]) for line in lines]
                batch = tokenizer(asked, return_tensors="pt", padding=True)
                written = judge.generate(**batch, max_new_tokens=1)
                answers = tokenizer.batch_decode(written, skip_special_tokens=True)
                for line, answer in zip(lines, answers, strict=True):
                    is_blocked = any(word in line["text"] for word in BLOCKED)
                    line[name] = {"choices": [{"text": None if is_blocked else answer}]}
            log.writelines(json.dumps(line) + "\n" for line in lines)


def main(folder):
    log, answers = folder / "log.jsonl", "second.choices.0.text"
    write_log(log, REVIEWS)

    audit = wg.audit(log, "gold", predictions=answers, attributes="meta.style")
    print(audit.to_frame())
    print(wg.audit(log, "gold", answers, "meta.style", against="first.choices.0.text"))
    print(wg.discover(log, "gold", predictions=answers, table=["meta.style"]))

    store = wg.embed(ENCODER, log, folder / "store", text="text")
    result = wg.repair(store, "gold", predictions=answers, attributes="meta.style")
    print(result)
    print(result.predict(["The kettle never breaks."], predictions=["no"]))

    assert audit.invalid_answers > 0
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
