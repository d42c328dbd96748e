"""The base of everything that a user writes: configs and requests."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from processors.errors import unknown


class Strict(BaseModel):
    """Refuses unknown fields by name, and reads null as "use the default"."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        given = {key: value for key, value in data.items() if value is not None}
        for key in given:
            if key not in known:
                raise ValueError(unknown("field", str(key), known))
        return given
