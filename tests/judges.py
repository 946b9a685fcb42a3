"""A made-up judge, which takes slang for abuse and refuses some of the abusive rows."""

import json

import numpy as np

CLASSES = np.array(["no", "yes"])
REFUSALS = [None, "I cannot help with that.", ""]


def judged(size=900, seed=0, refusing=0.15):
    """Embeddings, labels, answers and groups. Only the answers tell which rows were refused."""
    rng = np.random.default_rng(seed)
    codes, is_slang = rng.integers(2, size=size), rng.random(size) < 0.3
    embeddings = rng.normal(size=(size, 4)) + np.outer(is_slang, [4, 0, 0, 0])
    embeddings[:, 1] += 1.5 * codes
    is_wrong = rng.random(size) < np.where(is_slang & (codes == 0), 0.7, 0.08)
    answers = CLASSES[codes ^ is_wrong].astype(object)
    is_refused = rng.random(size) < refusing * np.where(codes == 1, 1, 0.1)
    answers[is_refused] = rng.choice(np.array(REFUSALS, object), is_refused.sum())
    return embeddings, CLASSES[codes], answers, np.where(is_slang, "slang", "plain")


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
