"""Does discovery find planted slices, keep quiet on noise, and find Waterbirds' minorities?"""

import time
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from cases import arguments, figures, print_header, print_row, stored_case

import worstgroup as wg

BASE_ERROR = 0.1


def random_table(n, rng):
    """Twelve columns of categories, numbers and blanks, and labels that ignore them."""
    income = rng.lognormal(10, 0.6, size=n)
    columns = {
        "region": rng.choice(list("abcde"), size=n),
        "device": rng.choice(["phone", "tablet", "laptop", "kiosk"], size=n),
        "clinic": rng.choice([f"c{j}" for j in range(40)], size=n),
        "sex": rng.choice(["f", "m"], size=n),
        "age": rng.integers(20, 80, size=n),
        "income": np.where(rng.random(n) < 0.1, np.nan, income),
        **{f"x{j}": rng.normal(size=n) for j in range(6)},
    }
    return pl.DataFrame(columns), rng.integers(2, size=n)


def planted(_):
    print_header("Accuracy in the slices", "Both found", "Overlap", "Other findings", "Seconds")
    for error in (0.5, 0.35, 0.25):
        overlaps, others, seconds = [], [], []
        for seed in range(20):
            rng = np.random.default_rng(seed)
            table, labels = random_table(20_000, rng)
            region, device, age, sex = (
                table[c].to_numpy() for c in ("region", "device", "age", "sex")
            )
            truths = [
                (labels == 1) & (region == "c") & (device == "kiosk"),
                (labels == 0) & (age >= 74) & (sex == "f"),
            ]
            wrong = rng.random(len(labels)) < np.where(truths[0] | truths[1], error, BASE_ERROR)
            start = time.perf_counter()
            found = wg.discover(labels, labels ^ wrong, table=table)
            seconds.append(time.perf_counter() - start)
            flags = found.groups(table, labels, overlapping=True).to_numpy().T
            jaccard = np.array([[(f & t).sum() / (f | t).sum() for f in flags] for t in truths])
            overlaps.append(jaccard.max(axis=1))
            others.append(len(found.slices) - (overlaps[-1] >= 0.5).sum())
        both = (np.min(overlaps, axis=1) >= 0.5).sum()
        cells = (f"{np.mean(values):.2f}" for values in (overlaps, others, seconds))
        print_row(f"{1 - error:.0%}", f"{both} of 20", *cells)


def million(_):
    """Needs pandas. Sliceline takes only categories, so it gets deciles, untimed.

    On all the rows it asks for more than 14 GB, so it gets a tenth, as many as `discover` searches.
    """
    import pandas as pd

    rng = np.random.default_rng(0)
    table, labels = random_table(1_000_000, rng)
    is_planted = table.select(
        (pl.col("region") == "c") & (pl.col("device") == "kiosk")
        | (pl.col("age") >= 74) & (pl.col("sex") == "f")
        | (pl.col("clinic") == "c7") & (pl.col("x0") < 0)
    ).to_series()
    wrong = rng.random(len(labels)) < np.where(is_planted, 0.4, BASE_ERROR)
    frames = {"polars": table, "pandas": pd.DataFrame(table.to_dict(as_series=False))}

    def ours(frame):
        return sorted(s.name for s in wg.discover(labels, labels ^ wrong, table=frame).slices)

    def of_file(path):
        return sorted(s.name for s in wg.discover(path, "label", "predicted").slices)

    def sliceline(codes):
        from sliceline.slicefinder import Slicefinder

        finder = Slicefinder(alpha=0.95, k=6, max_l=2, verbose=False)
        finder.fit(codes[::10], wrong[::10] * 1.0)
        return [
            " and ".join(
                f"{name} = {values[int(code)]}"
                for name, (_, values), code in zip(table.columns, binned, row, strict=True)
                if code is not None
            )
            for row in finder.top_slices_
        ]

    runs = [(f"`discover`, {kind}", ours, frame) for kind, frame in frames.items()]
    folder = TemporaryDirectory()
    table.with_columns(label=labels, predicted=labels ^ wrong).write_csv(
        csv := f"{folder.name}/t.csv"
    )
    runs.append(("`discover`, CSV file", of_file, csv))
    if find_spec("sliceline"):
        binned = [
            pd.factorize(pd.qcut(c, 10) if c.dtype.kind in "if" else c, use_na_sentinel=False)
            for _, c in frames["pandas"].items()
        ]
        runs.append(
            (
                "Sliceline, a tenth of the rows",
                sliceline,
                np.column_stack([codes for codes, _ in binned]),
            )
        )
    print_header("1,000,000 rows, 12 columns", "Seconds", "CPU seconds", "Slices")
    for name, find, frame in runs:
        start = np.array([time.perf_counter(), time.process_time()])
        found = find(frame)
        seconds = [time.perf_counter(), time.process_time()] - start
        print_row(name, *(f"{each:.1f}" for each in seconds), "; ".join(found))
    folder.cleanup()


def noise(_):
    print_header("Pure noise", "Rows", "Flagged")
    for kind, n, count in (("table", 2_000, 200), ("table", 20_000, 200), ("features", 2_000, 200)):
        flagged = 0
        for seed in range(count):
            rng = np.random.default_rng(1000 + seed)
            table, labels = random_table(n, rng)
            # The classes differ in accuracy, which must not count as a finding.
            wrong = rng.random(n) < BASE_ERROR * (1 + labels)
            data = table if kind == "table" else rng.normal(size=(n, 32))
            flagged += bool(wg.discover(labels, labels ^ wrong, **{kind: data}).slices)
        print_row(kind, f"{n:,}", f"{flagged} of {count}")


def waterbirds(data):
    """`place` and the test rows only judge what was found."""
    print_header(
        "Split", "Seed", "Slices: class, accuracy, share in the minority", "Before", "After"
    )
    for name in ("waterbirds", "wb-natural"):
        case = stored_case(data, name)
        # Class 1 is the waterbird.
        is_minority = (case.attributes["place"] == "water").to_numpy() != case.labels
        print_row(name, "", "no discovery and no attributes", *changes(case.repair()[0]))
        for seed in range(5):
            found = wg.discover(
                case.labels,
                case.logits,
                features=case.features,
                split=case.split,
                random_state=seed,
            )
            flags = found.groups(case.features, case.labels, overlapping=True)
            shares = [
                f"{s.label}, {s.accuracy:.0%}, "
                f"{is_minority[flags[s.description].to_numpy() & case.is_held_out].mean():.0%}"
                for s in found.slices
            ]
            result, _ = case.repair(attributes=found.groups(case.features, case.labels))
            print_row(name, seed, "; ".join(shares) or "none", *changes(result))


def changes(result):
    return ["{:.1f} / {:.1f}".format(*figures(audit)) for audit in (result.before, result.after)]


if __name__ == "__main__":
    parts = {"planted": planted, "million": million, "noise": noise, "waterbirds": waterbirds}
    given = arguments(__doc__, parts)
    for part in given.only:
        parts[part](given.data)
