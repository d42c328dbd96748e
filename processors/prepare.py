"""The work of Preprocess: decoded images and words become uint8 pixels and prompt ids."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image

from vlmserve.processors.families.base import Model
from vlmserve.processors.families.prompter import too_long
from vlmserve.processors.inputs import images
from vlmserve.processors.messages import Chat, Frame, Job, Pixels, Prepared, Prompt, Sampling
from vlmserve.processors.tokens import placeholders
from vlmserve.processors.tokens.sampling import bad_word_ids, check_tokens
from vlmserve.protocol.errors import ServeError

LONGEST_TOKEN = 128  # characters; text of more than this many per position cannot fit


def prepare_tasks(model: Model, job: Job, image: Image.Image, frame: Frame) -> Prepared:
    blank = any(call.task.reads_page for call in job.calls) and images.is_blank(image)
    pixels, prompts = model.prompter.pixels(image), []
    for call in job.calls:
        prompt = Prompt(())
        if not (blank and call.task.reads_page):  # a model would invent text
            chat = Chat.about_image(model.tasks.instruction(call, frame.size))
            prompt = with_sampling(model, model.prompter.build(chat, [pixels]), job.sampling)
        prompts.append(replace(prompt, call=call))
    return Prepared(replace(frame, plan=pixels.plan), tuple(prompts))


def prepare_chat(
    model: Model, job: Job, pixels: Sequence[Pixels], frames: Sequence[Frame]
) -> Prepared:
    assert job.chat
    if model.spec.needs_image and not pixels:
        raise ServeError(f"{job.model} needs an image. Add an `image_url` part.")
    settled = placeholders.settle(job.chat, model.prompter.placeholders)
    prompt = chat_prompt(model, job.chat, pixels)
    frame = replace(frames[0], plan=pixels[0].plan) if len(frames) == 1 else None
    call = model.tasks.recognise(settled.last_text) if frame else None
    return Prepared(frame, (replace(with_sampling(model, prompt, job.sampling), call=call),))


def chat_prompt(model: Model, chat: Chat, pixels: Sequence[Pixels]) -> Prompt:
    if pixels and not model.prompter.takes_typed_placeholders:
        chat = placeholders.settle(chat, model.prompter.placeholders)
    return model.prompter.build(chat, pixels)


def check_length(model: Model, characters: int) -> None:
    if characters > LONGEST_TOKEN * model.prompter.context:
        raise too_long(f"over {characters // LONGEST_TOKEN}", model.prompter.context)


def with_sampling(model: Model, prompt: Prompt, requested: Sampling) -> Prompt:
    """The caller's sampling over the family's, within the room left in the context."""
    used, context = len(prompt.decoder_ids or prompt.ids), model.prompter.context
    if used >= context:
        raise too_long(used, context)
    defaults = dict(model.spec.default_sampling)
    if not requested.get("ignore_eos"):
        defaults["stop_token_ids"] = list(model.spec.stop_ids)
    sampling = defaults | dict(requested)
    for both in defaults.keys() & requested.keys() & {"bad_words", "stop_token_ids"}:
        sampling[both] = [*defaults[both], *requested[both]]
    sampling["max_tokens"] = min(context - used, sampling.get("max_tokens", context))
    words = sampling.pop("bad_words", ())
    sampling["bad_word_ids"] = bad_word_ids(words, model.prompter.encode)
    check_tokens(prompt, sampling, model.spec.text_config.get("vocab_size"))
    return replace(prompt, sampling=sampling)
