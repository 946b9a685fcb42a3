"""Whether intervals hold under weights and subjects: by simulation, and beside R's survey package.

The part `survey` needs Rscript with that package, and XGBoost.
"""

import subprocess
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from cases import arguments, print_header, print_row
from scipy import special

import worstgroup as wg

TRIALS = 1000
SURVEYS = {
    "nhanes": ("Diabetes", "Gender", "WTINT2YR", ["SDMVSTRA", "SDMVPSU"], ["Age", "BMI"]),
    "nass_crash": ("injury", "sex", "weight", ["vehicle"], ["ageOFocc", "frontal"]),
    "diabetes130": ("readmit_30", "race", None, ["patient_nbr"], ["number_inpatient"]),
}
IN_R = """
suppressMessages(library(survey))
rows <- read.csv(commandArgs(TRUE)[1])
design <- svydesign(~subject, weights = ~weight, data = rows)
cat("group,share,low,high\n")
for (each in unique(rows$group[rows$group != ""])) {
  found <- svyciprop(~right, subset(design, group == each), method = "beta")
  cat(each, found, confint(found), sep = ","); cat("\n")
}
"""


def draw(rng, n_subjects, skew, is_informative):
    """Five rows a subject. A subject's rows share a group, a weight, and a push on their scores."""
    subjects = np.repeat(np.arange(n_subjects), 5)
    site, push, heft, prone = (rng.normal(size=n_subjects)[subjects] for _ in range(4))
    labels = (prone + rng.normal(size=len(subjects)) > 0.5).astype(int)
    signal = (2 * labels - 1) * (1.4 - 0.5 * (site > 0.5) + push - 0.4 * heft * is_informative)
    old, new = (signal + 0.7 * rng.normal(size=len(labels)) + lift for lift in (0, 0.3))
    return wg.audit(
        labels,
        special.expit(new),
        {"site": site > 0.5},
        against=special.expit(old),
        sample_weight=np.exp(skew * heft),
        subjects=subjects,
        reference={"site": False},
    )


def figures(audit):
    """Each kind of figure, as (value, interval) pairs."""
    gaps = [gap for gap in audit.gaps if gap.difference is not None]
    return {
        "Plain": [(audit.accuracy, audit.accuracy_interval)],
        "A group": [(group.accuracy, group.interval) for group in audit.groups],
        "Worst group": [(audit.worst_group_accuracy, audit.worst_group_interval)],
        "A change": [(each.difference, each.interval) for each in audit.change.groups],
        "Worst change": [(audit.change.worst_group.difference, audit.change.worst_group.interval)],
        "AUROC": [(gap.figure, gap.interval) for gap in audit.gaps if gap.metric == "auroc"],
        "A difference": [(gap.difference, gap.difference_interval) for gap in gaps],
        "A ratio": [(gap.ratio, gap.ratio_interval) for gap in gaps],
        "Four-fifths": [(each.ratio, each.interval) for each in audit.four_fifths],
    }


def coverage(_):
    """Of each kind's least covered figure. The truth is that of half a million subjects."""
    rng = np.random.default_rng(0)
    for number, (skew, is_informative) in enumerate([(0, 0), (1, 0), (1, 1), (1.5, 1)]):
        truth = figures(draw(rng, 500_000, skew, is_informative))
        trials = [figures(draw(rng, 400, skew, is_informative)) for _ in range(TRIALS)]
        if not number:
            print_header("Deviation of log weights", "Heavy rows err more", *truth)
        cells = []
        for kind, values in truth.items():
            ends = np.array([[interval for _, interval in each[kind]] for each in trials], float)
            true = np.array([value for value, _ in values])
            covered = ~((true < ends[..., 0]) | (true > ends[..., 1]))
            cells.append(f"{100 * covered.mean(axis=0).min():.1f}")
        print_row(skew, "yes" if is_informative else "no", *cells)


def survey(data):
    from xgboost import XGBClassifier

    print_header("Table", "Groups", "Largest difference in a share", "Our width over survey's")
    for name, (label, attribute, weight, cluster, columns) in SURVEYS.items():
        table = pl.read_parquet(data / "tables" / f"{name}.parquet").drop_nulls(label)
        table = table.filter(pl.col(weight) > 0) if weight else table
        labels = np.unique(table[label].to_numpy(), return_inverse=True)[1]
        features = table.select(columns).to_numpy()
        guesses = XGBClassifier(n_estimators=30).fit(features, labels).predict(features)
        rows = table.select(
            group=pl.col(attribute).cast(pl.String),
            right=pl.Series(guesses == labels).cast(int),
            weight=pl.col(weight) if weight else pl.lit(1.0),
            subject=pl.concat_str(cluster, separator="-"),
        )
        given = {"sample_weight": rows["weight"], "subjects": rows["subject"], "by_class": False}
        audit = wg.audit(labels, guesses, rows["group"], **given)
        ours = {g.attributes["group"]: (g.accuracy, *g.interval) for g in audit.groups}
        with TemporaryDirectory() as folder:
            rows.write_csv(file := Path(folder) / "rows.csv")
            (script := Path(folder) / "survey.R").write_text(IN_R)
            printed = subprocess.run(["Rscript", script, file], capture_output=True, check=True)
        theirs = pl.read_csv(BytesIO(printed.stdout))
        a, b = np.array([ours[group] for group in theirs["group"]]), theirs[:, 1:].to_numpy()
        widths = (a[:, 2] - a[:, 1]) / (b[:, 2] - b[:, 1])
        apart = np.abs(a[:, 0] - b[:, 0]).max()
        print_row(name, len(a), f"{apart:.0e}", f"{widths.min():.2f} to {widths.max():.2f}")


PARTS = {part.__name__: part for part in (coverage, survey)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    for part in given.only:
        PARTS[part](given.data)
