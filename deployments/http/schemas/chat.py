"""OpenAI's chat request, with vLLM's extra fields, and vLLM's requests to tokenize."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from vlmserve.deployments.http.context import Context
from vlmserve.deployments.http.schemas.ocr import ImageUrl
from vlmserve.processors.messages import IMAGE_PART, Chat, Job, Sampling
from vlmserve.protocol.strict import Strict

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Words = Annotated[str, Field(min_length=1, max_length=256)]
# Arguments of the code that applies a template, not variables of the template.
RESERVED = (
    *("chat_template", "conversation", "messages", "tools", "documents", "tokenize", "return_"),
    *("add_generation_prompt", "continue_final_message", "truncation", "max_length", "padding"),
)


class TextPart(Strict):
    type: Literal["text"]
    text: str


class ImagePart(Strict):
    type: Literal["image_url"]
    image_url: ImageUrl
    uuid: str | None = Field(
        default=None, description="Not needed: images are known by their pixels"
    )


class Message(Strict):
    unsupported = {"tool_calls": ([],), "annotations": ([],), "tool_call_id": (), "audio": ()}

    role: Literal["system", "developer", "user", "assistant"]
    content: list[Annotated[TextPart | ImagePart, Field(discriminator="type")]] = []
    name: str | None = None

    @field_validator(
        "content", mode="before", json_schema_input_type=str | list[TextPart | ImagePart]
    )
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def for_template(self) -> dict[str, Any]:
        parts = [p.model_dump() if isinstance(p, TextPart) else IMAGE_PART for p in self.content]
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": parts} | ({"name": self.name} if self.name else {})


class ImageOptions(Strict):
    min_pixels: int | None = Field(default=None, ge=1, le=2**31)
    max_pixels: int | None = Field(default=None, ge=784, le=2**31)


class Conversation(Strict):
    """What chat and /tokenize share."""

    unsupported: ClassVar[Mapping[str, tuple[Any, ...]]] = {"chat_template": (), "tools": ([],)}

    model: str | None = None
    messages: list[Message] = Field(min_length=1)
    add_generation_prompt: bool | None = Field(default=None, description="True, unless continuing")
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, bool | int | float | str] = {}
    mm_processor_kwargs: ImageOptions = ImageOptions()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.add_generation_prompt and self.continue_final_message:
            raise ValueError("Set `add_generation_prompt` or `continue_final_message`, not both")
        for name in self.chat_template_kwargs:
            if name.startswith(RESERVED):
                raise ValueError(f"`chat_template_kwargs.{name}` is not supported. Leave it out")
        return self

    async def job(self, context: Context, sampling: Sampling) -> Job:
        parts = (part for message in self.messages for part in message.content)
        urls = [part.image_url.url for part in parts if isinstance(part, ImagePart)]
        context.limits.check("images", len(urls), f"The chat has {len(urls)} images")
        chat = Chat(
            [message.for_template() for message in self.messages],
            self.add_generation_prompt is not False and not self.continue_final_message,
            self.continue_final_message,
            self.chat_template_kwargs,
            self.mm_processor_kwargs.model_dump(exclude_none=True),
        )
        model = context.catalog.for_chat(self.model, chat.last_text, bool(urls))
        images = tuple([await context.source(url) for url in urls])
        return Job(model.name, images, chat=chat, sampling=sampling)


class JsonSchema(Strict):
    name: str = ""
    description: str = ""
    schema_: dict[str, Any] = Field(alias="schema")
    strict: bool = True


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError('`json_schema` goes with the type "json_schema"')
        return self


class StructuredOutputs(Strict):
    json_: dict[str, Any] | str | None = Field(default=None, alias="json")
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None


class RepetitionDetection(Strict):
    max_pattern_size: int = Field(default=0, ge=0, le=1024)
    min_pattern_size: int = Field(default=0, ge=0, le=1024)
    min_count: int = Field(default=0, ge=0, le=100_000)


class StreamOptions(Strict):
    unsupported = {"continuous_usage_stats": (False,)}

    include_usage: bool = False


class SamplingFields(Strict):
    """These go to the engine under the same names. Those left out take the family's defaults."""

    n: PositiveInt = 1
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=-1, lt=2**31)
    min_p: float | None = Field(default=None, ge=0, le=1)
    seed: int | None = Field(default=None, gt=-(2**62), lt=2**62)
    max_tokens: PositiveInt | None = None
    min_tokens: NonNegativeInt | None = None
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    repetition_penalty: float | None = Field(default=None, ge=0.01, le=100)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] | None = Field(
        default=None, max_length=1024
    )
    stop: list[Words] | None = Field(default=None, max_length=64)
    stop_token_ids: list[TokenId] | None = Field(default=None, max_length=64)
    include_stop_str_in_output: bool | None = None
    ignore_eos: bool | None = None
    bad_words: list[Words] | None = Field(default=None, max_length=60)
    allowed_token_ids: list[TokenId] | None = Field(default=None, min_length=1, max_length=1024)
    structured_outputs: StructuredOutputs | None = None
    repetition_detection: RepetitionDetection | None = None

    @field_validator("stop", mode="before", json_schema_input_type=str | list[str] | None)
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop


class ChatRequest(Conversation, SamplingFields):
    unsupported = {
        **Conversation.unsupported,
        **dict.fromkeys(("use_beam_search", "add_special_tokens", "echo", "store"), (False,)),
        **dict.fromkeys(("functions", "function_call", "audio", "prediction"), ()),
        "tool_choice": ("none", "auto"),
        "parallel_tool_calls": (True, False),
        "length_penalty": (1,),
        "priority": (0,),
        "vllm_xargs": ({},),
        "modalities": (["text"],),
    }

    max_completion_tokens: PositiveInt | None = None
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=20)
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    return_token_ids: bool = False
    skip_special_tokens: bool | None = Field(
        default=None, description="`content` stays raw either way"
    )
    spaces_between_special_tokens: bool | None = Field(default=None, description="Likewise")
    user: str | None = None

    @model_validator(mode="after")
    def _no_conflict(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("`top_logprobs` needs `logprobs` set to true")
        if self.structured_outputs and self.response_format.type != "text":
            raise ValueError("Give `response_format` or `structured_outputs`, not both")
        return self

    def sampling(self) -> Sampling:
        fields = self.model_dump(
            include=set(SamplingFields.model_fields), exclude_none=True, by_alias=True
        )
        if self.max_completion_tokens:
            fields["max_tokens"] = self.max_completion_tokens
        if self.logprobs:
            fields["logprobs"] = self.top_logprobs
        if schema := self.response_format.json_schema:
            fields["structured_outputs"] = {"json": schema.schema_}
        elif self.response_format.type == "json_object":
            fields["structured_outputs"] = {"json_object": True}
        return fields


class TokenizeRequest(Conversation):
    prompt: str | None = None
    messages: list[Message] = []
    add_special_tokens: bool | None = Field(
        default=None, description="For `prompt`; true by default"
    )
    return_token_strs: bool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.prompt is None) != bool(self.messages):
            raise ValueError("Give either `prompt` or `messages`")
        if self.messages and self.add_special_tokens:
            raise ValueError("With `messages`, the template adds the special tokens")
        return self


class DetokenizeRequest(Strict):
    model: str | None = None
    tokens: list[TokenId]
