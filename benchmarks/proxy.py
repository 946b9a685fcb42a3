"""Coverage and width of the intervals that a proxy gives. Its argument is the number of runs.

A person's race follows a neighbourhood signal, which the proxy reads. The lender's decision
depends on that signal and, through income, on race itself. The truth is a very large sample's.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from scipy import special
from sklearn.metrics import roc_auc_score

import worstgroup as wg

ROWS, KNOWN, POPULATION = 8000, 400, 2_000_000
SPREADS = 8, 4  # of the signal, in logits: the wider, the better the proxy
FAULTS: dict[str, Callable[[Any], Any]] = {
    "calibrated": special.expit,
    "overconfident and shifted": lambda signal: special.expit(2 * signal + 1.5),
    "reversed": lambda signal: special.expit(-signal),
    "blurred": lambda signal: special.expit(signal + 6 * np.sin(1e4 * signal)),
}


def applicants(size: int, spread: float, rng: np.random.Generator) -> pl.DataFrame:
    signal = spread * rng.normal(-0.625, 1, size)
    race = rng.random(size) < special.expit(signal)
    income, history = rng.normal(size=(2, size))
    income -= 0.6 * race
    area = -signal / spread + 0.5 * rng.normal(size=size)
    repaid = rng.random(size) < special.expit(income + history + 0.1 * area)
    score = income + history + 0.45 * area - 0.4
    columns = {"income": income, "history": history, "area": area, "score": score}
    return pl.DataFrame({"signal": signal, "race": race, "repaid": repaid, **columns})


def ratio_of(race: Any, approved: Any) -> float:
    rates = approved[race].mean(), approved[~race].mean()
    return float(min(rates) / max(rates))


def sample_of(race: Any, rng: np.random.Generator) -> Any:
    return np.where(rng.permutation(len(race)) < KNOWN, race, np.nan)


def audits(runs: int, spread: float, everyone: pl.DataFrame) -> pl.DataFrame:
    truth = ratio_of(everyone["race"].to_numpy(), everyone["score"].to_numpy() > 0)
    auroc = roc_auc_score(everyone["race"], everyone["signal"])
    print(f"The proxy's AUROC is {auroc:.3f}, and the true four-fifths ratio is {truth:.3f}.")
    found = []
    for seed in range(runs):
        rows = applicants(ROWS, spread, rng := np.random.default_rng(seed))
        signal, known = rows["signal"].to_numpy(), sample_of(rows["race"].to_numpy(), rng)
        ways = {
            "true values alone": known,
            "the likeliest race": signal > 0,
            "no true values": wg.Proxy(special.expit(signal)),
            **{name: wg.Proxy(fault(signal), known=known) for name, fault in FAULTS.items()},
        }
        for way, race in ways.items():
            (each,) = wg.audit(None, rows["score"] > 0, race).four_fifths
            found.append((way, each.ratio, *each.interval, *(each.range or (None, None))))
    table = pl.DataFrame(found, ["way", "ratio", "low", "high", "from", "to"], orient="row")
    return (
        table.group_by("way", maintain_order=True)
        .agg(
            pl.col("ratio", "from", "to").mean(),
            covers=pl.lit(truth).is_between("low", "high").mean(),
            width=(pl.col("high") - pl.col("low")).mean(),
        )
        .with_columns(of_width_alone=pl.col("width") / pl.col("width").first())
    )


def repairs(runs: int, spread: float, everyone: pl.DataFrame) -> pl.DataFrame:
    """The four-fifths search, with each repair's true ratio taken on new rows."""
    features, found = ["income", "history", "area"], []
    for seed in range(runs):
        rows = applicants(ROWS, spread, rng := np.random.default_rng(seed))
        shares, race = special.expit(rows["signal"].to_numpy()), rows["race"].to_numpy()
        ways = {
            "race on every row": race,
            "a proxy and true values": wg.Proxy(shares, known=sample_of(race, rng)),
            "a proxy alone": wg.Proxy(shares),
        }
        for way, attributes in ways.items():
            result = wg.repair(
                rows.select(features), rows["repaid"], logits=rows["score"], attributes=attributes,
                goal="selection_rate", positive=True, random_state=seed,
            )  # fmt: skip
            approved = result.predict(everyone.select(features), logits=everyone["score"])
            truth = ratio_of(everyone["race"].to_numpy(), np.asarray(approved))
            (low, high), is_met = result.after.ratio.interval, result.after.ratio.is_shown_met
            found.append(
                {
                    "way": way,
                    "true ratio": truth,
                    "reported": result.after.ratio.figure,
                    "covers": low <= truth <= high,
                    "improved": result.verdict == "improved",
                    "wrongly met": is_met and truth < 0.8,
                    "accuracy change": result.change.accuracy.difference,
                }
            )
    return pl.DataFrame(found).group_by("way", maintain_order=True).mean()


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    pl.Config(float_precision=3, tbl_cols=-1, tbl_width_chars=120)
    for each in SPREADS:
        population = applicants(POPULATION, each, np.random.default_rng(10**6))
        print(audits(count, each, population))
        print(repairs(count // 10, each, population.head(200_000)))
