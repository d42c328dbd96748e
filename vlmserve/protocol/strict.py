"""The base of everything that a user writes: configs and requests."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from vlmserve.protocol.errors import unknown


class Strict(BaseModel):
    """Refuses unknown fields by name, and reads null as "use the default"."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    # A protocol's fields that we cannot honour, each with the values that ask for nothing.
    unsupported: ClassVar[Mapping[str, tuple[Any, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        given = {key: value for key, value in data.items() if value is not None}
        for key in list(given):
            if key in cls.unsupported:
                if given.pop(key) not in cls.unsupported[key]:
                    raise ValueError(f"`{key}` is not supported. Leave it out")
            elif key not in known:
                raise ValueError(unknown("field", str(key), known))
        return given
