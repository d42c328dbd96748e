"""vLLM's own templating and image processing, run in Preprocess and not beside the engine."""

import dataclasses
import hashlib
import io
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pybase64
from PIL import Image
from vllm.model_executor.model_loader import get_model_cls
from vllm.renderers import ChatParams, TokenizeParams, renderer_from_config
from vllm.renderers.hf import HfRenderer, resolve_chat_template_content_format

from vlmserve.deployments.catalog import ServedModel
from vlmserve.deployments.engine.start import cpu_args, engine_args
from vlmserve.processors.families.chat import ChatSpec
from vlmserve.processors.families.prompter import Prompter
from vlmserve.processors.inputs.images import to_pixels
from vlmserve.processors.messages import IMAGE_PART, Chat, Pixels, Prompt
from vlmserve.protocol.errors import ServeError

BUDGET = 12_845_056  # Qwen-VL's own limit; other models' processors shrink far below it


class Renderer(Prompter):
    spec: ChatSpec

    def __init__(self, model: ServedModel) -> None:
        super().__init__(model.spec)
        self.budget = model.setup.max_pixels or BUDGET
        args = engine_args(model, cpu_args(model))
        config = dataclasses.replace(args, tensor_parallel_size=1).create_engine_config()
        self.renderer = renderer_from_config(config)
        self.tokenizer = self.renderer.get_tokenizer()
        self.context = config.model_config.max_model_len
        self.placeholders = self.spec.placeholders or self._placeholders(config.model_config)
        self.templated = isinstance(self.renderer, HfRenderer)
        content_format = self.templated and resolve_chat_template_content_format(
            None, None, "auto", self.tokenizer, model_config=config.model_config
        )
        # For a template that wants strings, vLLM puts the images first unless they are typed.
        self.takes_typed_placeholders = content_format == "string"
        self.lock = threading.Lock()  # transformers' processors are not thread-safe

    def pixels(self, image: Image.Image) -> Pixels:
        scale = (self.budget / (image.width * image.height)) ** 0.5
        if scale < 1:
            size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
            image = image.resize(size, Image.Resampling.BICUBIC)
        return to_pixels(image)

    def chat_pixels(self, image: Image.Image, options: Mapping[str, int]) -> Pixels:
        if "Qwen" not in self.spec.checkpoint.image_settings.get("image_processor_type", ""):
            return super().chat_pixels(image, options)
        if max(options.values(), default=0) > self.budget:
            raise ServeError(f"`mm_processor_kwargs` may not exceed {self.budget:,} pixels.")
        return self.pixels(image)

    def build(self, chat: Chat, images: Sequence[Pixels]) -> Prompt:
        remaining = iter(images)
        messages = [self._message(message, remaining) for message in chat.messages]
        options = dict(chat.image_options) or None
        variables = {
            **chat.template_options,
            "add_generation_prompt": chat.add_generation_prompt,
            "continue_final_message": chat.continue_final_message,
            "tokenize": not self.templated,
        }
        params = ChatParams(chat_template_kwargs=variables, mm_processor_kwargs=options)
        uncut = TokenizeParams(max_total_tokens=None, add_special_tokens=False)
        try:
            with self.lock:
                _, (rendered,) = self.renderer.render_chat(
                    [messages], params, uncut, prompt_extras={"mm_processor_kwargs": options}
                )
        except Exception as error:  # templates and processors raise anything for input they dislike
            raise ServeError(f"The model cannot take these messages: {str(error)[:500]}") from error
        ids = rendered["prompt_token_ids"]
        if not images:
            return Prompt(ids)
        # The caches trust these. vLLM's own can be a counter that repeats in each process.
        rendered["mm_hashes"] = {
            "image": [hashlib.sha256(f"{p.digest}{options}".encode()).hexdigest() for p in images]
        }
        return Prompt(ids, rendered=rendered)

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        with self.lock:
            return list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens))

    def _message(self, message: Mapping[str, Any], images: Iterator[Pixels]) -> dict[str, Any]:
        parts = message["content"]
        if len(parts) == 1 and parts[0] != IMAGE_PART:
            return {**message, "content": parts[0]["text"]}
        content = [self._image(next(images)) if part == IMAGE_PART else part for part in parts]
        return {**message, "content": content or ""}

    def _image(self, pixels: Pixels) -> dict[str, Any]:
        image = Image.fromarray(pixels.data)
        if self.templated:
            return {"type": "image_pil", "image_pil": image}
        # The only form that both vLLM and mistral-common read.
        image.save(file := io.BytesIO(), "BMP")
        url = f"data:image/bmp;base64,{pybase64.b64encode_as_string(file.getvalue())}"
        return {"type": "image_url", "image_url": {"url": url}}

    def _placeholders(self, config: Any) -> str:
        if not config.is_multimodal_model:
            return ""
        # Some models number theirs.
        texts = {get_model_cls(config).get_placeholder_str("image", n) for n in range(1, 33)}
        if (id_ := getattr(config.hf_config, "image_token_id", None)) is not None:
            texts.add(self.tokenizer.convert_ids_to_tokens([id_])[0])
        return "|".join(map(re.escape, sorted(filter(None, texts), key=len, reverse=True)))
