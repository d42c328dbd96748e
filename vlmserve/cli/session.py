"""What the commands share: the terminal, exit codes, and a service to call."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from vlmserve.cli import servefile
from vlmserve.cli.service import Service, running
from vlmserve.client.clients import Client
from vlmserve.protocol.errors import ServeError

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
Show = Callable[[str], None]


@contextmanager
def progress(every: float = 0) -> Iterator[Show]:
    """One line that changes in a terminal; in a log, a line for each change, `every` s at most."""
    last, shown = "", -every

    def log(text: str) -> None:
        nonlocal last, shown
        if text != last and time.monotonic() - shown >= every:
            last, shown = text, time.monotonic()
            console.print(text)

    if not console.is_terminal:
        yield log
        return
    line = Spinner("dots")
    # Results must stay on standard output, which rich would redirect to its own stream.
    with Live(line, console=console, transient=True, redirect_stdout=sys.stdout.isatty()):
        yield lambda text: line.update(text=Text(text))


@contextmanager
def exits(interrupted: int = 130) -> Iterator[None]:
    """Turn signals and errors into an orderly stop and an exit code."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(interrupted)
    except BrokenPipeError:
        raise  # typer ends quietly
    except (ServeError, OSError) as error:
        console.print(f"Error: {error}")
        sys.exit(1)


@contextmanager
def service(file: dict[str, Any], verbose: bool) -> Iterator[Service]:
    with ExitStack() as stack:
        with progress() as show:
            started = stack.enter_context(running(file, verbose, show))
        yield started


@dataclass(frozen=True)
class Target:
    """The options that say which service to call."""

    url: str | None
    model: str | None
    config: str | None
    verbose: bool

    @contextmanager
    def connect(self, default: str) -> Iterator[Client]:
        if self.url and self.config:
            raise ServeError("--config starts a service and --url names one. Give only one.")
        with ExitStack() as stack:
            url = self.url
            if not url:
                sources = [self.model] if self.model and not self.config else []
                file = servefile.compose(self.config or (None if sources else default), sources, 0)
                file["http_options"]["host"] = "127.0.0.1"
                url = stack.enter_context(service(file, self.verbose)).url
            yield stack.enter_context(Client(url))
