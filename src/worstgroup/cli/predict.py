from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, progress_bar, say


def predict(
    run: options.Run,
    data: Annotated[
        Path, Argument(metavar="DATA", help="A table, a feature store or a folder of images.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file.")],
    keep: Annotated[list[str] | None, options.columns("Columns to copy to the output.")] = None,
    scores: options.Scores = None,
    risk: Annotated[
        bool, Option("--risk", help="Add the recalibrated chance of the positive class.")
    ] = False,
    text: Annotated[
        list[str] | None, options.columns("The texts, if not in the columns that were embedded.")
    ] = None,
    image: Annotated[str | None, options.column("The image paths, likewise.")] = None,
    model: Annotated[
        Path | None,
        Option(help="The scikit-learn pickle that was repaired, or where the network is now."),
    ] = None,
    check_scores: Annotated[
        bool, Option(help="Refuse scores that are unlike those that the repair learnt from.")
    ] = True,
    allow_pickle: options.AllowPickle = False,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write the repaired model's prediction and probabilities for each row."""
    import polars as pl

    import worstgroup as wg
    from worstgroup.inputs.tables.cells import RawTable
    from worstgroup.inputs.tables.files import require_table_place, write_table
    from worstgroup.jobs.files.arguments import prediction_arguments
    from worstgroup.jobs.files.roles import Typed, read_to_predict
    from worstgroup.neural.embedding.raw import embedded, raw_source

    require_table_place(out, data, run, model, overwrite=overwrite)
    with progress_bar("Predicting") as progress:
        is_pickle = model is not None and model.is_file()
        given = options.pickled_model(model, allow_pickle) if is_pickle else model
        result = wg.load(run, model=given, allow_pickle=allow_pickle, check_scores=check_scores)
        source = raw_source(result.base_model.spec.network, data, options.names(text), image)
        if source is not None and data.is_dir():
            rows, keep = source.rows, keep or list(source.columns)
            dataset = Typed(rows, inputs=rows, cells=RawTable(rows, {}))
        else:
            dataset = read_to_predict(
                data, result.base_model.spec, options.names(scores), options.names(keep)
            )
        kept = dataset.copied(options.names(keep), out)
        if source is not None:
            dataset = replace(
                dataset, features=embedded(result.base_model, source.inputs, progress)
            )
        arguments = prediction_arguments(result, dataset, options.names(scores))
        probabilities = result.predict_proba(**arguments, executor=scheduler)
        table = pl.DataFrame(
            probabilities, [f"p_{label}" for label in result.classes], orient="row"
        )
        labels = pl.Series("prediction", result.classes, strict=False)
        table.insert_column(0, labels.gather(probabilities.argmax(axis=1)))
        if risk:
            table = table.with_columns(risk=result.predict_risk(**arguments, executor=scheduler))
        if kept.width:
            clashes = {name: f"{name}_input" for name in {*kept.columns} & {*table.columns}}
            table = kept.rename(clashes).hstack(table)
        require_table_place(out, header=table.columns, overwrite=overwrite)
        write_table(table, out)
    if as_json:
        print_json({"out": str(out), "rows": len(table)})
    else:
        say(f"Wrote {len(table):,} rows to {out}.")
