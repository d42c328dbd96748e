"""All the families."""

from vlmserve.processors.families.base import Family
from vlmserve.processors.families.chat import AYA, CHAT, MISTRAL
from vlmserve.processors.families.docling.family import DOCLING
from vlmserve.processors.families.dots.family import DOTS
from vlmserve.processors.families.florence.family import FLORENCE
from vlmserve.processors.families.spec import Setup

FAMILIES = (FLORENCE, DOCLING, DOTS, MISTRAL, AYA, CHAT)  # the first that matches serves


def family_of(setup: Setup) -> Family:
    return next(family for family in FAMILIES if family.spec(setup).matches())
