"""The `vlmserve` command. Results go to standard output, and all else to standard error."""

import itertools
import re
from pathlib import Path
from typing import Annotated

import typer

from vlmserve.cli import servefile
from vlmserve.cli.ocr_command import convert
from vlmserve.cli.run_command import Labelling
from vlmserve.cli.session import Target, exits, service
from vlmserve.protocol.errors import ServeError

app = typer.Typer(
    help="Images and documents in; boxes, polygons, layout and Markdown out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

CONFIG_HELP = "A Serve file, or a bundled config such as florence, docling or gpu/l4."
Url = Annotated[str | None, typer.Option(help="A running service. Without it, one is started.")]
ModelName = Annotated[
    str | None, typer.Option(help="A served model's name, or a hub id or folder to start.")
]
Config = Annotated[str | None, typer.Option(help=CONFIG_HELP)]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show Ray's and vLLM's logs.")]


@app.command()
def up(
    config: Annotated[str | None, typer.Argument(help=CONFIG_HELP)] = None,
    model: Annotated[list[str] | None, typer.Option(help="A hub id or folder. Repeatable.")] = None,
    port: Annotated[int | None, typer.Option(help="By default the config's, or 8000.")] = None,
    verbose: Verbose = False,
) -> None:
    """Serve until interrupted. With no arguments, serve granite-docling."""
    with exits(interrupted=0):
        file = servefile.compose(config or (None if model else "docling"), model or [], port)
        with service(file, verbose) as started:
            print(f"vlmserve is ready at {started.url}", flush=True)
            started.wait()


@app.command()
def ocr(
    files: Annotated[list[str], typer.Argument(help="PDFs, images, folders or URLs.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write a folder for each document here. Resumable."),
    ] = None,
    url: Url = None,
    model: ModelName = None,
    config: Config = None,
    verbose: Verbose = False,
) -> None:
    """Read documents into Markdown."""
    with exits():
        whole = convert(files, output, Target(url, model, config, verbose))
    raise typer.Exit(not whole)


@app.command()
def run(
    task: Annotated[str, typer.Argument(help="One or several: detect, '<OD>', caption,detect.")],
    images: Annotated[list[str] | None, typer.Argument(help="Files, folders or URLs.")] = None,
    from_: Annotated[
        typer.FileText | None,
        typer.Option(
            "--from",
            encoding="utf-8-sig",
            errors="surrogateescape",
            help="A list of them, one a line; - is standard input.",
        ),
    ] = None,
    text: Annotated[str | None, typer.Option(help="For the tasks that take text.")] = None,
    region: Annotated[str | None, typer.Option(help="X1,Y1,X2,Y2, in pixels.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Append to this file. Resumable.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(help="Write annotated images to this folder.")
    ] = None,
    coco: Annotated[Path | None, typer.Option(help="Write a COCO dataset to this file.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="Images in flight.")] = 32,
    url: Url = None,
    model: ModelName = None,
    config: Config = None,
    verbose: Verbose = False,
) -> None:
    """Run tasks on images, and write one line of JSON for each image."""
    with exits():
        # A comma inside a sentence is part of a prompt.
        several = re.fullmatch(r"[\w<>]+(,\s*[\w<>]+)+", task)
        tasks = re.split(r",\s*", task) if several else [task]
        listed = filter(None, (line.rstrip("\r\n") for line in from_ or ()))
        labelling = Labelling(tasks, text, _box(region), concurrency, output, draw, coco)
        target = Target(url, model, config, verbose)
        whole = labelling.run(itertools.chain(images or (), listed), target)
    raise typer.Exit(not whole)


def _box(region: str | None) -> list[float] | None:
    numbers = re.split(r"[\s,]+", (region or "").strip("[]() "))
    if region and not (
        len(numbers) == 4 and all(re.fullmatch(r"-?\d+(\.\d*)?", n) for n in numbers)
    ):
        raise ServeError("--region takes four numbers, such as 34,160,597,371.")
    return list(map(float, numbers)) if region else None
