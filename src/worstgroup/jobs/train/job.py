"""`train`: fine-tune a whole network, by ERM or by a method for the worst group."""

from collections.abc import Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from worstgroup.core.errors import InputError, MissingExtraError
from worstgroup.core.options import Count, check_option, require_option, with_flag
from worstgroup.core.types import ArrayLike, FilePath, Frame, Progress, no_progress
from worstgroup.jobs.train.recipe import Recipe, resolve_recipe
from worstgroup.results.train import MODEL_FOLDER, SEEDS_FOLDER, TrainResult

if TYPE_CHECKING:
    from accelerate.tracking import GeneralTracker
    from torch import nn
    from torch.utils.data import Dataset

    from worstgroup.neural.training.mlp import TableModel


def train(
    model: "FilePath | nn.Module",
    data: "FilePath | Frame | ArrayLike | Dataset[Any]",
    *,
    out: FilePath,
    rows: Frame | None = None,
    recipe: FilePath | None = None,
    random_state: int = 0,
    log_with: "str | GeneralTracker | Sequence[str | GeneralTracker] | None" = None,
    allow_pickle: bool = False,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **arguments: Unpack[Recipe],
) -> TrainResult:
    """Train a copy of `model`, keep its best epoch, audit it on the test rows and save it.

    The same call resumes a run that was killed. Each epoch's figures, and where a run resumes, go
    to the logger 'worstgroup' at the level INFO. It needs the torch extra.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A Hugging Face name or folder, 'mlp' for a table, or any module.
    data : frame, path or dataset
        A frame, or the path of a table, class folders or a benchmark. For a module: a dataset
        whose items are its input, or tuples that start with it.
    out : str or path
        The folder to write.
    rows : frame, optional
        For a module, the table with the named columns: one row for each item of `data`.
    recipe : str or path, optional
        A TOML file of the other parameters below, or the name of a paper's settings, such as
        'ssa-waterbirds'; docs/train.md lists them. An argument that is given here wins.
    random_state : int, default 0
        Seeds the split, the batches and any new weights.
    log_with : str, tracker or a sequence of them, optional
        Accelerate's trackers, such as 'tensorboard', or a `GeneralTracker` of your own.
    allow_pickle : bool, default False
        Also load weights that are not safetensors.
    overwrite : bool, default False
        Replace another run's model or checkpoints, or files that `train` did not write.
    progress : callable, optional
        Called with a step's name, the units done and the units in all.

    Other Parameters
    ----------------
    label : str
        The column of true classes. By default, a benchmark's own.
    attributes, audit_attributes, split, subjects, grouping, by_class, bins : names and options
        As in `repair`, with each column given by its name. Only the audit sees `audit_attributes`.
    text, text_pair, image : str
        The column of texts, second texts or image paths that a Hugging Face model reads.
    max_length : int
        The most tokens in a text. By default, the model's limit.
    features, ignore : str or sequence of str
        The columns that the MLP reads, or does not. By default, it reads those with no role.
    method : {'erm', 'group-dro', 'jtt', 'cnc', 'ssa', 'ssa-fixed', 'ssa-cnc'}, default 'erm'
        'erm' keeps a fifth of the training rows from the model, for a repair to be fitted on.
        'group-dro' and the kinds of 'ssa' need `attributes`.
    options : dict
        The method's own, as in {"adjustment": 2}.
    selection : {'worst-group', 'worst-class'}
        What chooses the epoch, on the 'val' rows. By default, the first if there are `attributes`.
    epochs, batch_size, optimizer, learning_rate, weight_decay : number or str
        Their defaults follow the kind of input, and docs/train.md lists them. The optimizer is
        'adamw' or 'sgd', the learning rate is the peak, and a batch counts the rows of all
        processes.
    patience : int
        Stop after this many epochs without a better one.
    bf16 : bool, default False
        Use mixed precision, with channels_last for images.
    seeds : int
        Train this many times, with `random_state` and the seeds after it, each into a folder
        `seed-N` inside `out`. The result's `seeds` has the mean and the deviation.

    Returns
    -------
    TrainResult
        The trained `model`, the audit of the `test` rows, and the record of each epoch.

    Examples
    --------
    >>> import tempfile
    >>> table = {"dose": list(range(100)), "site": ["a", "b"] * 50, "y": [0] * 50 + [1] * 50}
    >>> roles = {"label": "y", "attributes": "site"}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result = train("mlp", table, out=f"{folder}/model", method="group-dro", **roles)
    >>> result.classes, len(result.test.groups)
    ((0, 1), 4)
    """
    if not all(map(find_spec, ("torch", "transformers", "accelerate", "PIL"))):
        raise MissingExtraError("torch", "Training")
    from worstgroup.jobs.train.inputs import TrainingInput
    from worstgroup.jobs.train.run import TrainingRun
    from worstgroup.jobs.train.seeds import train_seeds
    from worstgroup.neural.training.methods import make_method
    from worstgroup.neural.training.settings import settings_for
    from worstgroup.neural.training.tracking import as_trackers

    given, folder = resolve_recipe(recipe, arguments), Path(out).resolve()
    method = make_method(name := given.get("method") or "erm", given["options"] or {})
    trackers, seeds = (
        as_trackers(log_with),
        check_option(with_flag("seeds"), given.get("seeds"), Count | None),
    )
    if method.fits_on_attributes and "attributes" not in given:
        raise InputError(f"{name} needs attributes. Name some, or use jtt, which needs none.")
    if not {"attributes", "audit_attributes"} & given.keys():
        is_usual = "grouping" not in given and given.get("by_class") is not False
        require_option(
            is_usual,
            "grouping= (--grouping) and by_class= (--by-class) have no effect without "
            "attributes= (--attributes). Leave them out.",
        )
    (SEEDS_FOLDER if seeds else MODEL_FOLDER).require_place(folder, overwrite=overwrite)
    for path in (
        Path(e) for e in (model, data, rows) if isinstance(e, str | PathLike) and e != "mlp"
    ):
        if path.exists() and path.resolve().is_relative_to(folder):
            raise InputError(f"Writing {folder} would destroy {path}. Name a new folder.")

    inputs = TrainingInput.of(model, data, rows, given, allow_pickle)
    run = TrainingRun(inputs, method, settings_for(inputs.kind, {**given, "seed": random_state}))
    if seeds:
        return train_seeds(run, seeds, folder, trackers, progress, overwrite=overwrite)
    return run.execute(folder, trackers, progress, overwrite=overwrite)


def load_mlp(folder: FilePath) -> "TableModel":
    """Load the model in a folder that `train` wrote for 'mlp'. It needs the torch extra.

    Parameters
    ----------
    folder : str or path
        The `out` of that run.

    Returns
    -------
    TableModel
        The model on the CPU, with `predict`, `features`, `head` and `classes`.

    Examples
    --------
    >>> import tempfile
    >>> table = {"dose": list(range(100)), "y": ["low"] * 50 + ["high"] * 50}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result = train("mlp", table, label="y", out=f"{folder}/model", epochs=5)
    ...     model = load_mlp(f"{folder}/model")
    >>> import polars as pl
    >>> model.predict(pl.DataFrame({"dose": [3, 97]})).tolist()
    ['low', 'high']
    """
    if not find_spec("torch"):
        raise MissingExtraError("torch", "Loading an MLP")
    from worstgroup.neural.training.mlp import read_mlp

    return read_mlp(Path(folder))
