"""SSA's main tables: every weight is trained. Only Group DRO sees the training rows' attributes."""

from cases import figures

import worstgroup as wg
from papers.study import word

TEXT_MODEL = "google/bert_uncased_L-2_H-128_A-2"
METHODS = {"ERM": "erm", "JTT": "jtt", "SSA": "ssa", "Group DRO": "group-dro"}
OPTIONS = {
    "jtt": {"copies": (1, 5)},
    "group-dro": {"adjustment": 2},
    "ssa": {"adjustment": 2, "first_epochs": 1, "folds": 2},
}


def _trial(study, task, method, seed):
    out = study.work / "models" / f"{task}-{method}-{seed}"
    asked = {"method": method, "options": OPTIONS.get(method)}
    if task == "birds":
        from papers.pictures import train_on_birds

        # As in the papers, the robust methods need a model that is slow to fit its training rows.
        asked |= {} if method == "erm" else {"learning_rate": 3e-3, "weight_decay": 0.1}
        asked |= {"epochs": 2}
        result = train_on_birds(study, out, seed, attributes="place", **asked)
        return figures(result.test)
    asked |= {"text": "text", "label": "toxic", "attributes": "identity_any", "max_length": 64}
    asked |= {"epochs": 2, "batch_size": 64, "learning_rate": 3e-4, "random_state": seed}
    table = study.data / "tables" / "hatexplain.parquet"
    return figures(wg.train(TEXT_MODEL, table, out=out, **asked).test)


def _beside(study, task, published):
    found = {
        name: study.over_seeds(f"end to end {task} {method}", _trial, study, task, method)
        for name, method in METHODS.items()
    }
    claimed = dict(zip(METHODS, published, strict=True))
    rows = [
        [
            name,
            found[name],
            claimed[name],
            word(found[name][0] - found["ERM"][0], claimed[name] - claimed["ERM"])
            * (name != "ERM"),
        ]
        for name in METHODS
    ]
    header = ["Method", "Here", "Published worst group", "Gain over ERM reproduces"]
    study.table(f"ssa-end-to-end-{task}", header, rows)


def images(study):
    _beside(study, "birds", (72.6, 86.7, 89.0, 91.4))


def texts(study):
    _beside(study, "hatexplain", (57.4, 69.3, 69.9, 70.0))


PARTS = (texts, images)
