"""Generates a small Aya Vision with transformers."""

import torch
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import (
    AyaVisionConfig,
    AyaVisionForConditionalGeneration,
    AyaVisionProcessor,
    GotOcr2ImageProcessor,
    PreTrainedTokenizerFast,
)

SPECIAL = """<PAD> <BOS_TOKEN> <|END_OF_TURN_TOKEN|> <|START_OF_TURN_TOKEN|> <|USER_TOKEN|>
    <|CHATBOT_TOKEN|> <|SYSTEM_TOKEN|> <|START_OF_IMG|> <|END_OF_IMG|> <|IMG_LINE_BREAK|>
    <|IMG_PATCH|>""".split()  # noqa: SIM905
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|START_OF_TURN_TOKEN|>"
    "<|{{ 'CHATBOT' if message['role'] == 'assistant' else message['role'] | upper }}_TOKEN|>"
    "{% for part in message['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}"
    "<|END_OF_TURN_TOKEN|>{% endfor %}"
    "{% if add_generation_prompt %}<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>{% endif %}"
)


def save_processor(folder):
    trainer = ByteLevelBPETokenizer()
    # As in the real one, "<image>" and "TILE_1" are ordinary text of several tokens.
    trainer.train_from_iterator(
        ["What is this? Compare <image>. TILE_GLOBAL ><"], 400, 1, False, SPECIAL
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(trainer.to_str()),
        pad_token=SPECIAL[0],
        bos_token=SPECIAL[1],
        eos_token=SPECIAL[2],
    )
    images = GotOcr2ImageProcessor(
        size={"height": 364, "width": 364},
        crop_to_patches=True,
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    processor = AyaVisionProcessor(images, tokenizer, chat_template=TEMPLATE)
    processor.save_pretrained(folder)
    return processor


def config(vision, text, alignment):
    return AyaVisionConfig(
        vision_config=vision
        | {"model_type": "siglip_vision_model", "vision_use_head": False}
        | {"image_size": 364, "patch_size": 14},
        text_config=text
        | {"model_type": "cohere2", "logit_scale": 0.25}
        | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
        image_token_index=SPECIAL.index("<|IMG_PATCH|>"),
        alignment_intermediate_size=alignment,
    )


def save(folder):
    """Saves it, and returns the model and its processor."""
    processor = save_processor(folder)
    small = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    text = small | {"num_hidden_layers": 4, "num_key_value_heads": 2, "sliding_window": 256}
    text |= {"vocab_size": len(processor.tokenizer), "initializer_range": 0.3}
    torch.manual_seed(0)
    sizes = config(small | {"num_hidden_layers": 2}, text, alignment=128)
    model = AyaVisionForConditionalGeneration(sizes).eval()
    with torch.no_grad():
        for parameter in model.model.multi_modal_projector.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1)
    model.save_pretrained(folder)
    return model, processor
