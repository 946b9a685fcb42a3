from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json, progress_bar, say
from worstgroup.core.errors import InputError


def export(
    run: options.Run,
    to: Annotated[str, Option(metavar="FORMAT", help="transformers, sklearn, onnx, sql or head.")],
    out: Annotated[
        Path, Option(metavar="PATH", help="A folder for transformers; otherwise a file.")
    ],
    model: Annotated[
        str | None,
        Option(help="A transformers folder or name (default: the embedded one), or a pickle."),
    ] = None,
    allow_pickle: options.AllowPickle = False,
    allow_worse: Annotated[
        bool, Option("--allow-worse", help="Export even a repair that its report advises against.")
    ] = False,
    risk: Annotated[
        bool, Option("--risk", help="For sql and onnx: also give the calibrated risk.")
    ] = False,
    confirmed_only: options.ConfirmedOnly = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Serve a repair without this package: merged into the model, or as ONNX or SQL."""
    import worstgroup as wg
    from worstgroup.results.export import export as of_classes
    from worstgroup.results.multilabel.export import export as of_labels
    from worstgroup.storage.files import require_apart

    require_apart(out, run, *([] if model is None else [Path(model)]))
    with progress_bar("Exporting"):
        result = options.confirmed(wg.load(run, allow_pickle=allow_pickle), confirmed_only)
        is_one = isinstance(result, wg.RepairResult)
        is_pickle = to == "sklearn" and model is not None
        source = parsing.pickled_model(Path(model or ""), allow_pickle) if is_pickle else model
        if risk and not is_one:
            raise InputError("--risk is for one label. For several, use `predict --risk`.")
        notes = (partial(of_classes, risk=risk) if is_one else of_labels)(
            result,
            out,
            to,
            source,
            allow_pickle=allow_pickle,
            allow_worse=allow_worse,
            overwrite=overwrite,
        )
    if as_json:
        outputs = {"classes": result.classes} if is_one else {"thresholds": result.thresholds}
        print_json({"out": str(out), "to": to, **outputs, "notes": notes})
    else:
        say("\n".join([f"Wrote {out}.", *notes]))
