"""A task's result as the client returns it: it knows its image, and can draw itself."""

import io
import os
from typing import Any, Self

from PIL import Image
from pydantic import PrivateAttr

from vlmserve.processors.families.florence.tasks import microsoft_key, microsoft_value
from vlmserve.protocol.tasks import Result, Size, TasksReply

File = str | os.PathLike[str] | bytes | Image.Image


def is_url(file: File) -> bool:
    return isinstance(file, str) and file.lower().startswith(("http://", "https://"))


class Prediction(Result, frozen=True):
    model: str
    image: Size
    _source: File = PrivateAttr()

    @classmethod
    def all_of(cls, reply: TasksReply, source: File) -> list[Self]:
        found = [cls(model=reply.model, image=reply.image, **dict(r)) for r in reply.results]
        for prediction in found:
            prediction._source = source  # type: ignore[misc]
        return found

    def florence(self) -> dict[str, Any]:
        """Microsoft's shape, which supervision's `Detections.from_vlm` takes."""
        return {microsoft_key(self.task): microsoft_value(self)}

    def draw(self, image: File | None = None) -> Image.Image:
        """The regions, or else the text, over the image that was sent or over `image`."""
        from vlmserve.client.drawing import draw

        return draw(self._source if image is None else image, self.image, [self])

    def _repr_png_(self) -> bytes:
        picture, file = self.draw(), io.BytesIO()
        picture.thumbnail((1600, 1600))
        picture.save(file, "PNG")
        return file.getvalue()
