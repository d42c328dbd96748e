"""Tasks that take a region of the image."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from vlmserve.processors.families.tasks import TaskSet, bad_task
from vlmserve.processors.messages import TaskCall
from vlmserve.protocol.errors import ServeError, quote
from vlmserve.protocol.tasks import Box, Size

FOUR_LOCATIONS = re.compile(r"<loc_(\d{1,4})>" * 4)


class RegionTaskSet(TaskSet, ABC):
    last_location: ClassVar[int | None] = None  # the highest N in the model's <loc_N>

    @abstractmethod
    def write_region(self, region: Box, size: Size) -> str:
        """A region in pixels, as the model's prompts spell it."""

    def instruction(self, call: TaskCall, size: Size) -> str:
        if call.region:
            call = replace(call, text=self.write_region(_inside(call.region, size), size))
        return super().instruction(call, size)

    def _checked(self, call: TaskCall) -> TaskCall:
        if call.task.takes != "region" or call.region or not call.text:
            return super()._checked(call)
        if match := FOUR_LOCATIONS.fullmatch("".join(call.text.split())):
            x1, y1, x2, y2 = bins = list(map(int, match.groups()))
            if self.last_location and x1 <= x2 and y1 <= y2 and max(bins) <= self.last_location:
                return replace(call, text=write_locations(bins))
        spelled = f", or `text` as four such <loc_N>, N up to {self.last_location}"
        raise bad_task(
            f"{quote(call.text)} is not a region. {call.name} needs `region` as [x1, y1, x2, y2] "
            f"in pixels, top left corner first{spelled if self.last_location else ''}."
        )


def write_locations(bins: Sequence[int]) -> str:
    return "".join(f"<loc_{n}>" for n in bins)


def _inside(region: Box, size: Size) -> Box:
    x1, y1, x2, y2 = region
    box = max(x1, 0), max(y1, 0), min(x2, size.width), min(y2, size.height)
    fractions = max(region) <= 1 < min(size.width, size.height)
    if box[0] >= box[2] or box[1] >= box[3] or fractions:
        raise ServeError(
            f"The region {list(region)} covers no part of the {size.width} x {size.height} image. "
            "Give [x1, y1, x2, y2] in pixels, top left corner first."
        )
    return box
