"""The registry of model families."""

from processors.families.aya import Aya
from processors.families.base import Family, Setup
from processors.families.docling import Docling
from processors.families.dots import Dots
from processors.families.florence import Florence
from processors.families.mistral import Mistral
from processors.families.stock import Stock

# The first that matches a checkpoint serves it.
FAMILIES: tuple[type[Family], ...] = (Florence, Docling, Dots, Mistral, Aya, Stock)


def family_of(setup: Setup) -> type[Family]:
    return next(family for family in FAMILIES if family.matches(setup))
