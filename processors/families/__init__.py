"""The registry of model families."""

from processors.checkpoint import cannot_load
from processors.families.base import Family, Setup
from processors.families.docling import Docling
from processors.families.florence import Florence

FAMILIES: tuple[type[Family], ...] = (Florence, Docling)


def family_of(setup: Setup) -> type[Family]:
    for family in FAMILIES:
        if family.matches(setup):
            return family
    names = ", ".join(family.name for family in FAMILIES)
    raise cannot_load(setup.checkpoint.source, f"it is of no known family ({names}).")
