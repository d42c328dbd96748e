"""Aya Vision, which vLLM no longer has a model of its own for."""

from collections.abc import Mapping

from processors.families.base import Setup
from processors.families.stock import Stock


class Aya(Stock):
    name = "Aya Vision"
    placeholders = "<image>"

    @classmethod
    def matches(cls, setup: Setup) -> bool:
        return setup.checkpoint.config.get("model_type") == "aya_vision"

    @property
    def engine_args(self) -> Mapping[str, object]:
        return {"model_impl": "transformers"}
