"""One run for each of several seeds, each in a folder of its own, and their mean."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from worstgroup.core.types import Progress
from worstgroup.jobs.train.run import TrainingRun
from worstgroup.neural.training.tracking import announce, open_devices
from worstgroup.results.train import REPORT, SEEDS_FOLDER, TrainResult

_JOB = "seeds"  # each seed's run looks after its own folder


def train_seeds(
    first: TrainingRun,
    count: int,
    out: Path,
    trackers: Sequence[Any],
    progress: Progress,
    *,
    overwrite: bool,
) -> TrainResult:
    """A finished seed is read back, except the last, whose model the result holds."""
    devices = open_devices()
    if devices.is_main_process and not SEEDS_FOLDER.is_finished(out, _JOB):
        with SEEDS_FOLDER.writing(out, _JOB, overwrite=overwrite):
            pass  # claims the folder, so that a killed run finds it its own
    results, start = [], first.settings.seed
    for place, seed in enumerate(range(start, start + count), start=1):
        run = replace(first, settings=replace(first.settings, seed=seed))
        folder, title = out / f"seed-{seed}", f"Seed {seed} ({place} of {count})"
        result = run.saved_in(folder) if place < count and not overwrite else None
        if result:
            announce(devices, f"{title} is finished in {folder}, and is not trained again.")
        else:
            announce(devices, f"{title} goes to {folder}.")
            result = run.execute(folder, trackers, progress, overwrite=overwrite)
        model = result.model
        results.append(replace(result, model=None))
    whole = replace(results[-1], model=model, runs=tuple(results))
    if devices.is_main_process:
        with SEEDS_FOLDER.writing(out, _JOB, overwrite=overwrite) as new:
            (new / "seeds.json").write_bytes(SEEDS_FOLDER.encode(whole.seeds))
            whole.save_report(new / REPORT)
    return whole
