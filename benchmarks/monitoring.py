"""The monitor's false alarms and delay in simulation, and its estimates on real drift."""

import os
import warnings
from importlib.util import find_spec

import numpy as np
import polars as pl
from cases import arguments, print_header, print_row
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier

import worstgroup as wg

RUNS, BASELINE, ROWS_A_GROUP = 200, 3, 200


def simulated(seed, n_values, months, accuracy, fall=0.0, after=np.inf, whose="class"):
    """Each value of the attribute has two classes. A group has 200 rows a month."""
    rng, size = np.random.default_rng(seed), ROWS_A_GROUP * (2 if whose == "class" else 1)
    month, site = np.divmod(np.arange(months * n_values * size) // size, n_values)
    y = rng.integers(2, size=len(month))
    has_fallen = (site == 0) & (month >= after) & ((y == 1) | (whose != "class"))
    is_right = rng.random(len(y)) < accuracy - fall * has_fallen
    margin = np.abs(rng.normal(size=len(y))) * np.where(is_right, 1.5, 0.7) + 1e-3
    p = special.expit(margin * np.where(is_right == y, 1, -1))
    x = rng.lognormal(size=len(y))
    return pl.DataFrame({"month": month + 1, "site": site, "y": y, "p": p, "x": x})


def watch(log, **asked):
    given = {"scores": "p", "attributes": "site", "period": "month", "baseline": BASELINE}
    return wg.monitor(log, "y", **given | asked)


def false_alarms(_):
    print_header("Groups", "Runs with any false alarm in 24 looks, %")
    for n_values in (2, 20):
        calm = (simulated(s, n_values, BASELINE + 24, 0.6 + 0.35 * s / RUNS) for s in range(RUNS))
        print_row(2 * n_values, f"{100 * np.mean([bool(watch(log).alarms) for log in calm]):.1f}")


def delay(_):
    """The share of runs that find a fall of 15 points within three months, by the accuracy."""
    print_header("Groups", "Calm months", "From 90%", "From 75%", "From 60%")
    for n_values, calm in ((2, 12), (20, 12), (2, 60)):
        found_ = (found(n_values, each, calm=calm) for each in (0.9, 0.75, 0.6))
        print_row(2 * n_values, calm, *found_)


def found(n_values, accuracy, whose="class", calm=12):
    start, hits = BASELINE + calm, 0
    for seed in range(RUNS // 2):
        log = simulated(RUNS + seed, n_values, start + 3, accuracy, 0.15, start, whose)
        own = (a for a in watch(log).alarms if a.kind == "figure" and a.group.endswith("site = 0"))
        hits += any(alarm.period > start for alarm in own)
    return f"{200 * hits / RUNS:.0f}"


def split_groups(_):
    """The 200 rows are an attribute value's, and so two groups of 100 by default."""
    print_header("Values", "Accuracy", "Found in 3 months, %")
    for n_values in (4, 40):
        for accuracy in (0.9, 0.75):
            print_row(n_values, accuracy, found(n_values, accuracy, "value"))


def stable_years(data):
    table = pl.read_parquet(data / "tables" / "acs_ma_by_year.parquet")
    print_header("Attributes", "Alarms", "Suspicions")
    for attributes in (["sex"], ["race"], ["disability"], ["sex", "race", "disability"]):
        given = {"scores": "predicted_probability", "predictions": "prediction", "period": "year"}
        result = wg.monitor(
            table, "employed", **given, attributes=attributes, baseline=table["year"].min()
        )
        print_row(", ".join(attributes), len(result.alarms), len(result.suspicions))


def wages(data, seed):
    """A model of half the rows up to 1989. The other half is the baseline."""
    table = pl.read_parquet(data / "tables" / "gss_wages_by_year.parquet")
    features = table.drop("high_income", "year", "age_group").with_columns(
        pl.col(pl.String).rank("dense")
    )
    is_early = table["year"].to_numpy() <= 1989
    is_train = is_early & (np.random.default_rng(seed).random(len(table)) < 0.5)
    model = HistGradientBoostingClassifier(random_state=seed, early_stopping=True)
    model.fit(features.filter(is_train).to_numpy(), table["high_income"].filter(is_train))
    p = model.predict_proba(features.to_numpy())[:, 1]
    decade = pl.when(pl.col("year") > 1989).then(pl.col("year") // 10 * 10).otherwise(1980)
    return table.select("high_income", "gender", decade=decade, p=p).filter(~is_train)


def by_nannyml(log):
    """Its estimate is of all rows, so each sex is given one of its own."""
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
    import nannyml

    frame = log.with_columns(said=(pl.col("p") > 0.5).cast(int), y=pl.col("high_income").cast(int))
    found = {}
    for (gender, decade), rows in frame.filter(pl.col("decade") > 1980).group_by(
        "gender", "decade"
    ):
        roles = {"y_pred_proba": "p", "y_pred": "said", "y_true": "y", "chunk_number": 1}
        estimator = nannyml.CBPE(["accuracy"], problem_type="classification_binary", **roles)
        estimator.fit(frame.filter(gender=gender, decade=1980).to_pandas())
        result = estimator.estimate(rows.drop("y").to_pandas()).filter(period="analysis").to_df()
        found[f"gender = {gender}", decade] = result["accuracy", "value"].item()
    return found


def estimates(data):
    errors = {"No change": [], "`monitor`": [], "NannyML's CBPE": []}
    for seed in range(5):
        log = wages(data, seed)
        asked = {"attributes": "gender", "period": "decade", "baseline": 1980, "by_class": False}
        hidden = log.with_columns(pl.when(pl.col("decade") == 1980).then("high_income").name.keep())
        truth, guess = (
            wg.monitor(each, "high_income", scores="p", **asked)
            .to_frame()
            .filter(pl.col("period") > 1980, pl.col("group") != "all rows")
            for each in (log, hidden)
        )
        errors["No change"].append((truth["observed"] - guess["baseline"]).abs().mean())
        errors["`monitor`"].append((truth["observed"] - guess["estimate"]).abs().mean())
        if find_spec("nannyml"):
            theirs = by_nannyml(log)
            cells = truth.select("group", "period", "observed").iter_rows()
            errors["NannyML's CBPE"].append(np.mean([abs(theirs[c[:2]] - c[2]) for c in cells]))
    print_header("Estimate", "Mean error, points", "Of that of no change")
    for name, each in errors.items():
        if each:
            ratio = np.mean(each) / np.mean(errors["No change"])
            print_row(name, f"{100 * np.mean(each):.2f}", f"{ratio:.2f}")


PARTS = {f.__name__: f for f in (false_alarms, delay, split_groups, stable_years, estimates)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    warnings.simplefilter("ignore")
    for name in given.only:
        PARTS[name](given.data)
