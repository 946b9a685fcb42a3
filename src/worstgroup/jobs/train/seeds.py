"""One run for each of several seeds, each in a folder of its own, and their mean."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from worstgroup.core.types import Progress
from worstgroup.jobs.train.run import TrainingRun
from worstgroup.report.curves import seeds_page, summarise_seeds
from worstgroup.results.train import FORMAT_VERSION, RECORD, REPORT, TrainResult
from worstgroup.storage.files import (
    read_receipt,
    require_own_folder,
    require_report_place,
    write_report,
    writing_file,
)

_SUMMARY = "seeds.json"
_OF_A_SEED = re.compile(r"\.?seed-\d+(\..*)?")  # with its checkpoints, logs and killed writes


def train_seeds(
    run_of: Callable[[int], TrainingRun],
    seeds: range,
    out: Path,
    progress: Progress,
    *,
    overwrite: bool,
) -> TrainResult:
    """A finished seed is read back, except the last, whose model the result holds."""
    _require_place(out, overwrite=overwrite)
    records = []
    for place, seed in enumerate(seeds, start=1):
        run, folder = run_of(seed), out / f"seed-{seed}"
        title = f"Seed {seed} ({place} of {len(seeds)})"
        if seed != seeds[-1] and not overwrite and run.is_saved_in(folder):
            run.announce(f"{title} is finished in {folder}, and is not trained again.")
            records.append(read_receipt(folder / RECORD))
            continue
        run.announce(f"{title} goes to {folder}.")
        result = run.execute(folder, progress, overwrite=overwrite)
        records.append(result.to_dict())
    summary = summarise_seeds(records)
    if result.is_main_process:
        with writing_file(out / _SUMMARY) as file:
            stored = {"format_version": FORMAT_VERSION, **summary}
            file.write_text(json.dumps(stored, indent=2), encoding="utf-8")
        write_report(out / REPORT, seeds_page(records), overwrite=overwrite)
    return replace(result, seeds=summary, _seed_records=tuple(records))


def _require_place(out: Path, *, overwrite: bool) -> None:
    """Each seed's run looks after its own folder."""
    present = {path.name for path in out.glob("*")}
    own = frozenset({_SUMMARY, REPORT, *filter(_OF_A_SEED.fullmatch, present)})

    def is_ours(folder: Path) -> bool:
        has_run = any(folder.glob(f"seed-*/{RECORD}"))
        return _SUMMARY not in present or has_run

    require_report_place(out / REPORT, overwrite=overwrite)
    require_own_folder(out, own, is_ours, overwrite=overwrite)
