import shlex
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json, progress_bar, say
from worstgroup.core.errors import InputError


def label(
    given: options.Scored,
    out: Annotated[Path, Option(metavar="LABELS", help="The folder that keeps the answers.")],
    printing: options.Printing,
    attribute: Annotated[
        str | None, Option(metavar="NAME", help="What is asked, such as background.")
    ] = None,
    values: Annotated[str | None, Option(metavar="A,B,...", help="The possible answers.")] = None,
    budget: Annotated[
        int | None, Option(help="The rows to add. Default: 40 for a repair and 200 for an audit.")
    ] = None,
    purpose: Annotated[str, Option(help="repair, audit or both.")] = "both",
    answers: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Take in the page's download, a filled table, or Label Studio's export.",
        ),
    ] = None,
    labeller: Annotated[
        str | None, Option(metavar="NAME", help="Whose answers they are, if the file does not say.")
    ] = None,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            help="Let new answers overwrite earlier ones, and --markdown overwrite any file.",
        ),
    ] = False,
    ask: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="A zero-shot model that answers in place of a person. It reads --values as "
            "descriptions.",
        ),
    ] = None,
    text: Annotated[str | None, options.column("The column of texts to show.")] = None,
    image: Annotated[str | None, options.column("The column of image paths to show.")] = None,
    id_: Annotated[
        str | None, options.column("The column of row ids, to copy beside the answers.", "--id")
    ] = None,
    features: options.Features = None,
    ignore: Annotated[
        list[str] | None, options.columns("Columns that are neither used as features nor shown.")
    ] = None,
    model: options.Model = None,
    allow_pickle: options.AllowPickle = False,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Choose rows whose attribute is worth knowing, and keep a person's or a model's answers."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.inputs.annotations import waiting
    from worstgroup.results.answers_folder import TABLE, is_labels_folder
    from worstgroup.results.labelling_page import DOWNLOAD, PAGE, TASKS, download_name
    from worstgroup.storage.files import require_apart

    require_apart(out, given.data)
    printing.require_place(given.data, model, out, *answers or (), overwrite=overwrite)
    if not is_labels_folder(out) and (answers or not (attribute and values)):
        raise InputError(
            f"{out} holds no earlier round. Start with --attribute and --values alone."
        )
    reading = {"model": model, "features": features, "id": id_, "allow_pickle": allow_pickle}
    flags = options.flags(given, **reading, ignore=ignore)
    again = shlex.join(["worstgroup", "label", *flags, "--out", str(out)])
    arguments = given.arguments()
    with progress_bar() as progress:
        result = wg.label(
            given.data,
            logits=arguments.pop("scores"),
            **arguments,
            model=parsing.pickled_model(model, allow_pickle),
            columns=parsing.names(features) or None,
            ignore=parsing.names(ignore),
            ask=ask,
            budget=budget,
            purpose=cast(Any, purpose),
            attribute=attribute,
            values=parsing.names(values) or None,
            answers=answers or (),
            labeller=labeller,
            overwrite=overwrite,
            out=out,
            ids=id_,
            text=text,
            image=image,
            command=f"{again} --answers {DOWNLOAD}",
            allow_pickle=allow_pickle,
            random_state=seed,
            progress=progress,
        )
    printing.save(result, overwrite=overwrite)
    if as_json:
        print_json({"out": str(out)} | result.to_dict())
        return
    show(result, full=printing.full)
    if not (left := waiting(result)):
        is_store = given.data.suffix == ".npz" or (given.data / "rows.parquet").exists()
        flags = options.flags(given, **reading, ignore=None if is_store else ignore)
        repair = shlex.join(["worstgroup", "repair", *flags, "--labels", str(out), "--out", "run"])
        say(f"\nEvery row has an answer. To repair with them:\n  {repair}")
        return
    step = f"\nRound {left[0].round} has {len(left):,} rows to answer."
    if (out / PAGE).exists():
        say(f"{step} Open {out / PAGE} in a browser, or reload it. Download its answers, and run:")
        say(f"  {again} --answers {download_name(result)}")
        step = f"Label Studio can take the page's place: import {out / TASKS}.\nOr fill"
    else:
        step += " Fill"
    say(f"{step} in the column 'answer' of {out / TABLE}, with ? for can't tell, and run:")
    say(f"  {again} --budget 0")
