"""The work of `vlmserve ocr`."""

from collections.abc import Iterator
from pathlib import Path

from vlmserve.cli import files
from vlmserve.cli.files import Input
from vlmserve.cli.outputs.document_folder import DocumentFolder
from vlmserve.cli.session import Target, console, progress
from vlmserve.client.prediction import is_url
from vlmserve.ordered import in_order
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.ocr import OcrReply


def convert(paths: list[str], output: Path | None, target: Target) -> bool:
    """Whether every page of every file was read. One bad file does not stop the rest."""
    found = files.find(paths, files.IMAGES | {".pdf"}, skip=[output])
    inputs = list({source.identity: source for source in found}.values())
    if not any(is_url(source.given) or Path(source.given).exists() for source in inputs):
        raise ServeError(f"No PDF or image at {', '.join(paths[:3])}.")
    chosen = target.model or target.config
    folders = {source: DocumentFolder(output, source, chosen) for source in inputs if output}
    todo = [source for source in inputs if not (output and folders[source].finished)]
    if len(todo) < len(inputs):
        console.print(f"Skipping {len(inputs) - len(todo)} of {len(inputs)}: already read.")
    if not todo:
        return True

    failed = False
    with target.connect("docling") as client, progress() as show:

        def pages(source: Input) -> Iterator[OcrReply]:
            nonlocal failed
            show(f"{source.given}: reading")
            options = {"model": target.model, "include_image_base64": bool(output)}
            for reply in client.ocr_stream(source.given, **options):
                (page,), usage = reply.pages, reply.usage_info
                show(f"{source.given}: page {usage.pages_processed} of {usage.pages_total}")
                if page.error:
                    what = f"page {page.index + 1} is {page.status}"
                    console.print(f"{source.given}: {what}: {page.error}")
                    failed |= page.status == "failed"
                yield reply

        def read(source: Input) -> None:
            if output:
                folders[source].save(pages(source))
                return
            for reply in pages(source):
                print(reply.pages[0].markdown, end="\n\n", flush=True)

        for source, error in zip(todo, in_order(read, todo, 4 if output else 1), strict=True):
            if error:
                console.print(f"{source.given}: {error}")
                failed = True
    return not failed
