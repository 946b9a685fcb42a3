from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json, progress_bar, say


def predict(
    run: options.Run,
    data: Annotated[
        Path, Argument(metavar="DATA", help="A table, a feature store or a folder of images.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file.")],
    keep: Annotated[list[str] | None, options.columns("Columns to copy to the output.")] = None,
    scores: options.Scores = None,
    predictions: options.Predictions = None,
    extra_features: options.ExtraFeatures = None,
    risk: Annotated[
        bool, Option("--risk", help="Add the recalibrated probability of the positive class.")
    ] = False,
    text: Annotated[
        list[str] | None, options.columns("The texts, if not in the columns that were embedded.")
    ] = None,
    image: Annotated[
        str | None, options.column("The image paths, if not in the column that was embedded.")
    ] = None,
    model: Annotated[
        Path | None,
        Option(help="The scikit-learn pickle that was repaired, or where the network is now."),
    ] = None,
    check_scores: Annotated[
        bool, Option(help="Refuse scores that are unlike those that the repair learnt from.")
    ] = True,
    confirmed_only: options.ConfirmedOnly = False,
    allow_pickle: options.AllowPickle = False,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write the repaired model's prediction and probabilities for each row."""
    import worstgroup as wg
    from worstgroup.storage.files import require_apart

    require_apart(out, *filter(None, [data, run, model]))
    with progress_bar("Predicting") as progress:
        is_pickle = model is not None and model.is_file()
        given = parsing.pickled_model(model, allow_pickle) if is_pickle else model
        result = wg.load(run, model=given, allow_pickle=allow_pickle, check_scores=check_scores)
        size = wg.predict(
            options.confirmed(result, confirmed_only),
            data,
            out=out,
            keep=parsing.names(keep),
            scores=parsing.names(scores) or None,
            predictions=predictions,
            extra_features=parsing.store_or_column(extra_features),
            risk=risk,
            text=parsing.names(text),
            image=image,
            overwrite=overwrite,
            executor=scheduler,
            progress=progress,
        )
    if as_json:
        print_json({"out": str(out), "rows": size})
    else:
        say(f"Wrote {size:,} rows to {out}.")
