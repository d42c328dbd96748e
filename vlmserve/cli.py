"""The `vlmserve` command. Results go to standard output, and all else to standard error."""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from processors.errors import ServeError
from processors.results import TasksReply
from vlmserve import servefile
from vlmserve.client import Client
from vlmserve.service import Service, running

app = typer.Typer(
    help="Images and documents in; boxes, polygons, layout and Markdown out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

CONFIG_HELP = "A Serve file, or a bundled config such as florence or docling."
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
    with _exits(interrupted=0):
        file = servefile.compose(config or (None if model else "docling"), model or [], port)
        with _service(file, verbose) as service:
            print(f"vlmserve is ready at {service.url}", flush=True)
            service.wait()


@app.command()
def ocr(
    files: Annotated[list[str], typer.Argument(help="Page images, as paths or URLs.")],
    url: Url = None,
    model: ModelName = None,
    config: Config = None,
    verbose: Verbose = False,
) -> None:
    """Print pages as Markdown."""
    with _exits(), _client(files, url, model, config, "docling", verbose) as (client, name):
        _each(files, lambda file: client.run("layout", file, model=name), _markdown)


@app.command()
def run(
    task: Annotated[str, typer.Argument(help="Such as caption, detect or '<OD>'.")],
    images: Annotated[list[str], typer.Argument(help="Paths or URLs.")],
    text: Annotated[str | None, typer.Option(help="The input of a task that takes text.")] = None,
    region: Annotated[str | None, typer.Option(help="X1,Y1,X2,Y2, in pixels.")] = None,
    url: Url = None,
    model: ModelName = None,
    config: Config = None,
    verbose: Verbose = False,
) -> None:
    """Run a task on each image, and print one line of JSON for each."""
    box = region and f"[{region.strip('[]')}]"
    with _exits(), _client(images, url, model, config, "florence", verbose) as (client, name):
        _each(images, lambda image: client.run(task, image, text=text, region=box, model=name), _json)


def _markdown(file: str, reply: TasksReply) -> str:
    return f"{reply.results[0].text}\n"


def _json(file: str, reply: TasksReply) -> str:
    return json.dumps({"input": file} | reply.model_dump(), ensure_ascii=False)


def _each(
    files: list[str], call: Callable[[str], TasksReply], write: Callable[[str, TasksReply], str]
) -> None:
    """One bad file does not stop the rest, but sets the exit code."""
    failed = False
    for file in files:
        try:
            with console.status(Text(f"Reading {file}")):
                reply = call(file)
        except ServeError as error:
            console.print(f"{file}: {error}")
            failed = True
            continue
        print(write(file, reply), flush=True)
        if reply.results[0].partial:
            console.print(f"{file}: the answer is incomplete ({reply.results[0].finish_reason}).")
    raise typer.Exit(failed)


@contextmanager
def _client(
    files: list[str], url: str | None, model: str | None, config: str | None, default: str, verbose: bool
) -> Iterator[tuple[Client, str | None]]:
    """A client, and the model to ask it for."""
    if url and config:
        raise ServeError("--config starts a service and --url names a running one. Give only one.")
    if url:
        yield Client(url), model
        return
    if not any("://" in file or Path(file).exists() for file in files):
        raise ServeError(f"No such file: {files[0]}")  # not worth a start
    sources = [model] if model and not config else []
    file = servefile.compose(config or (None if sources else default), sources, port=0)
    file["http_options"]["host"] = "127.0.0.1"
    with _service(file, verbose) as service:
        yield Client(service.url), model


@contextmanager
def _service(file: dict[str, Any], verbose: bool) -> Iterator[Service]:
    with ExitStack() as stack:
        with console.status("Starting") as status:
            service = stack.enter_context(running(file, verbose, lambda s: status.update(Text(s))))
        yield service


@contextmanager
def _exits(interrupted: int = 130) -> Iterator[None]:
    """Turn signals and errors into an orderly stop and an exit code."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(interrupted)
    except ServeError as error:
        console.print(f"Error: {error}")
        sys.exit(1)
