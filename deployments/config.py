"""The schema of a Serve file's `args`."""

from collections import Counter
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from vlmserve.protocol.errors import ServeError, explain, over_limit
from vlmserve.protocol.strict import Strict

# Engine arguments that other stages must know too, each with the key that sets it.
SET_ELSEWHERE = {
    "model": "source",
    "revision": "revision",
    "tokenizer": "tokenizer",
    "served_model_name": "name",
    "tensor_parallel_size": "tensor_parallel_size",
    "trust_remote_code": "trust_remote_code",
}
SIZED_FROM = {
    "max_num_seqs",
    "max_num_batched_tokens",
    "kv_cache_memory_bytes",
    "gpu_memory_utilization",
}


class Replicas(Strict):
    min: NonNegativeInt = 1
    max: PositiveInt
    target: PositiveInt | None = None  # requests for each replica, above which one is added
    idle_seconds: PositiveInt = 600  # of too little work, before a replica is removed

    @model_validator(mode="before")
    @classmethod
    def _fixed(cls, data: Any) -> Any:
        return {"min": data, "max": data} if isinstance(data, int) else data

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min must not be above max")
        return self


class ModelConfig(Strict):
    source: str = Field(min_length=1)
    revision: str | None = None
    tokenizer: str | None = None
    name: str | None = Field(default=None, min_length=1)
    aliases: tuple[str, ...] = ()
    tensor_parallel_size: PositiveInt = 1
    replicas: Replicas = Replicas(max=1)
    gpu_share: float | None = Field(default=None, gt=0, le=1)
    max_pixels: int | None = Field(default=None, ge=3136)
    trust_remote_code: bool = False
    engine: dict[str, Any] = {}

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        for key in self.engine.keys() & SET_ELSEWHERE.keys():
            raise ValueError(f"Set `{SET_ELSEWHERE[key]}` on the model, not `engine.{key}`")
        if self.gpu_share and self.tensor_parallel_size > 1:
            raise ValueError("A tensor-parallel replica takes whole cards. Leave `gpu_share` out")
        context = self.engine.get("max_model_len", 1)
        if not isinstance(context, int) or context < 1:
            raise ValueError("`engine.max_model_len` must be a number of tokens, such as 8192")
        for key in self.engine.keys() & SIZED_FROM:
            if not isinstance(self.engine[key], int | float | None):
                raise ValueError(f"`engine.{key}` must be a number")
        return self

    @property
    def label(self) -> str:
        return self.name or self.source


class StageConfig(Strict):
    replicas: Replicas | None = None  # by default, to suit the cluster's cores


class Limits(Strict):
    request_bytes: PositiveInt = 200 * 2**20
    image_pixels: PositiveInt = 210_000_000
    pages: PositiveInt = 2000
    tasks: PositiveInt = 32
    images: PositiveInt = 32
    choices: PositiveInt = 16
    json_depth: int = Field(default=64, ge=8, le=200)
    json_values: PositiveInt = 1_000_000
    seconds: PositiveInt = 600
    decode_seconds: PositiveInt = 60
    queued_requests: PositiveInt = 1024
    queued_bytes: PositiveInt = 2 * 2**30
    pages_in_flight: PositiveInt | None = None  # by default, to suit the engine's batch
    upload_bytes: PositiveInt = 2**30
    upload_hours: PositiveInt = 24

    def check(self, limit: str, amount: int, what: str) -> None:
        if amount > getattr(self, limit):
            raise over_limit(what, limit, getattr(self, limit))


class FetchConfig(Strict):
    allow: tuple[str, ...] = ()  # hosts and address ranges that need not be public
    timeout_s: float = Field(default=30, gt=0)
    redirects: NonNegativeInt = 5


class AppConfig(Strict):
    models: tuple[ModelConfig, ...] = Field(min_length=1)
    device: Literal["auto", "cpu", "gpu"] = "auto"
    accelerator_type: str | None = None
    wait_for_nodes: bool | None = None  # by default, only under KubeRay
    ingress: StageConfig = StageConfig()
    preprocess: StageConfig = StageConfig()
    postprocess: StageConfig = StageConfig()
    limits: Limits = Limits()
    fetch: FetchConfig = FetchConfig()

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = Counter(name for model in self.models for name in {model.label, *model.aliases})
        for name in (name for name, count in names.items() if count > 1):
            raise ValueError(f"Two models answer to {name!r}. Give each its own `name`")
        return self

    @classmethod
    def parse(cls, args: Any) -> Self:
        try:
            return cls.model_validate(args)
        except ValidationError as error:
            raise ServeError(f"Bad config: {explain(error)}", 500, "bad_config") from None
