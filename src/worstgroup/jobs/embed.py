"""From a network and raw data to a feature store."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from worstgroup.core.errors import InputError, listing, require_torch
from worstgroup.core.options import with_flag
from worstgroup.core.types import ExecutorLike, FilePath, Frame, Progress, no_progress
from worstgroup.inputs.stores.layout import STORE
from worstgroup.neural.embedding.head import HeadOptions
from worstgroup.neural.embedding.words import Words
from worstgroup.neural.embedding.writer import Embedded, StoreWriter

if TYPE_CHECKING:
    from torch import nn


def embed(
    model: "FilePath | nn.Module",
    data: FilePath | Frame | Iterable[Any] | Mapping[str, Iterable[Any]],
    out: FilePath,
    *,
    text: str | None = None,
    text_pair: str | None = None,
    image: str | None = None,
    label: str | None = None,
    rows: Frame | None = None,
    layer: str | None = None,
    output: str | int | None = None,
    batch: Sequence[str | None] | Mapping[str, str | None] | None = None,
    prompts: Words | None = None,
    template: str | None = None,
    answers: Words | None = None,
    chat: bool | None = None,
    pooling: str | None = None,
    head: bool | None = None,
    threshold: float | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    bf16: bool = False,
    device: str | None = None,
    skip_unreadable: bool = False,
    allow_pickle: bool = False,
    overwrite: bool = False,
    executor: ExecutorLike | None = None,
    progress: Progress | None = None,
) -> Embedded:
    """Write the features that the model's head reads, for each row, to the store `out`.

    After a kill, the same call resumes. It needs the torch extra.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A Hugging Face name or folder, or any module.
    data : frame, path, DataLoader or dict of them
        For a name or folder: a frame, or the path of a table, class folders or a benchmark. For a
        module: a DataLoader that does not shuffle, or one for each split, by its name.
    out : str or path
        The folder to write.
    text, text_pair, image : str, optional
        A table's column of texts, second texts or image paths.
    label : str, optional
        The column that the model's classes must match for its head to be kept.
    rows : frame, optional
        With a DataLoader, the table of its rows. By default, what the batches hold.
    layer : str, optional
        A module's head, or the layer that gives its features. By default, it is found.
    output : str or int, optional
        Which of a module's outputs holds the class scores. By default, it is found.
    batch : list or dict, optional
        A name for each item or key of a batch: "inputs" for what the module reads, None to skip
        it, or else its column. By default, `["inputs", "label", "group"]`.
    prompts : dict, optional
        One or more descriptions of each class, for an image-text model or a sentence encoder.
    template : str, optional
        What the model reads, with `{text}` and perhaps `{text_pair}` where a row's texts go.
    answers : dict, optional
        For a language model, the word with which it answers the template, for each class.
    chat : bool, optional
        Whether the template is a user's turn in the model's chat. By default, if it has one.
    pooling : {'mean'}, optional
        The plain mean of the token states, in place of a sentence encoder's own steps.
    head : bool, optional
        True keeps the head, in its own class order, and False leaves it out.
    threshold : float, optional
        For a model with one output, the raw output above which it predicts its class. By default, 0
        for a logit, and halfway between the two labels for a regression.
    batch_size : int, optional
        The rows in a batch. By default, 32.
    max_length : int, optional
        Truncate texts to this many tokens. By default, the model's limit.
    bf16 : bool, default False
        Compute in bfloat16. The store is float32 either way.
    device : str, optional
        Such as "cpu" or "cuda:1". By default, a GPU if there is one.
    skip_unreadable : bool, default False
        Leave out the rows of unreadable images, with a warning.
    allow_pickle : bool, default False
        Also load weights that are not safetensors.
    overwrite : bool, default False
        Replace a store of another model or other rows, or one that was changed by hand.
    executor : Executor, Dask client or str, optional
        Where to run chunks of rows. A string is a Dask scheduler's address.
    progress : callable, optional
        Called with a step's name, the units done and the units in all.

    Returns
    -------
    Embedded
        The opened store, with `features`, `rows`, `head`, `classes` and `notes`.

    Examples
    --------
    >>> import tempfile, torch
    >>> from torch import nn
    >>> network = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> items = torch.utils.data.TensorDataset(torch.randn(10, 3), torch.arange(10) % 2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     store = embed(network, torch.utils.data.DataLoader(items, 5), f"{folder}/store")
    ...     store.features[:].shape, store.head.weight.shape, store.rows.columns
    ((10, 8), (2, 8), ['label'])
    """
    require_torch("Embedding")
    from worstgroup.neural.embedder import Runtime
    from worstgroup.neural.embedding.module import ModuleOptions, embed_module
    from worstgroup.neural.embedding.named import NamedOptions, embed_named

    for name, size in {"batch_size": batch_size, "max_length": max_length}.items():
        if size is not None and size < 1:
            raise InputError(f"{with_flag(name)} must be 1 or more, not {size}.")
    STORE.require_place(Path(out), overwrite=overwrite)
    writer = StoreWriter(Path(out), overwrite, progress or no_progress)
    runtime = Runtime(batch_size or Runtime.batch_size, bf16, device, allow_pickle)
    of_head = HeadOptions(label, head, threshold)
    of_module = ModuleOptions(rows, layer, output, batch)
    of_named = NamedOptions(
        text=text,
        text_pair=text_pair,
        image=image,
        prompts=prompts,
        template=template,
        answers=answers,
        chat=chat,
        pooling=pooling,
        max_length=max_length,
        skip_unreadable=skip_unreadable,
        executor=executor,
    )
    if isinstance(model, str | PathLike):
        _require_unused("a model's name or folder", **vars(of_module))
        return embed_named(model, data, of_named, of_head, runtime, writer)
    _require_unused("a module", **vars(of_named), batch_size=batch_size)
    return embed_module(model, data, of_module, of_head, runtime, writer)


def _require_unused(model: str, **options: Any) -> None:
    given = [name for name, value in options.items() if value is not None and value is not False]
    if given:
        raise InputError(f"With {model}, {listing(given)} would have no effect. Leave it out.")
