import shlex
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, progress_bar, say
from worstgroup.core.errors import InputError


def label(
    given: options.Scored,
    out: Annotated[Path, Option(metavar="LABELS", help="The folder that keeps the answers.")],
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
            metavar="FILE", help="Take in the page's download, or a filled table. Adds no rows."
        ),
    ] = None,
    ask: Annotated[
        str | None,
        Option(metavar="MODEL", help="Let this model answer, from the values as descriptions."),
    ] = None,
    text: Annotated[str | None, options.column("Show rows by these texts.")] = None,
    image: Annotated[str | None, options.column("Show rows by these image paths.")] = None,
    features: options.Features = None,
    ignore: Annotated[
        list[str] | None, options.columns("Columns that are no features, and are not shown.")
    ] = None,
    model: options.Model = None,
    allow_pickle: options.AllowPickle = False,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Choose rows whose attribute is worth knowing, and keep a person's or a model's answers."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.results.answers_folder import PAGE, TABLE, is_labels_folder
    from worstgroup.storage.files import require_apart

    require_apart(out, given.data)
    if not is_labels_folder(out) and (answers or not (attribute and values)):
        raise InputError(
            f"{out} holds no earlier round. Start with --attribute and --values alone."
        )
    again = [
        *options.flags(
            given,
            model=model,
            text=text,
            image=image,
            features=features,
            ignore=ignore,
            allow_pickle=allow_pickle,
        )
    ]
    command = shlex.join(
        ["worstgroup", "label", *again, "--out", str(out), "--answers", "worstgroup-answers.json"]
    )
    arguments = given.arguments()
    with progress_bar() as progress:
        result = wg.label(
            given.data,
            logits=arguments.pop("scores"),
            **arguments,
            model=options.pickled_model(model, allow_pickle),
            columns=options.names(features) or None,
            ignore=options.names(ignore),
            ask=ask,
            budget=budget,
            purpose=cast(Any, purpose),
            attribute=attribute,
            values=options.names(values) or None,
            answers=answers or (),
            out=out,
            text=text,
            image=image,
            command=command,
            allow_pickle=allow_pickle,
            random_state=seed,
            progress=progress,
        )
    if as_json:
        forecast = {str(more): width for more, width in result.forecast.items()}
        print_json({"out": str(out), "answers": result.to_frame().to_dicts(), "forecast": forecast})
        return
    show(result)
    if (out / PAGE).exists():
        say(f"\nOpen {out / PAGE} in a browser. When you have downloaded its answers:\n  {command}")
        say(f"Or fill in the column 'answer' of {out / TABLE}, with ? for can't tell, and save it.")
    repair = shlex.join(["worstgroup", "repair", *again, "--labels", str(out), "--out", "run"])
    say(f"\nTo repair with the answers:\n  {repair}")
