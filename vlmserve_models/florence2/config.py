"""One config class for Microsoft's layout and for transformers'."""

from typing import Any

from transformers import Florence2Config

from vlmserve.processors.families.florence.family import ENCODER_POSITIONS


class AnyFlorence2Config(Florence2Config):
    """transformers' own class accepts Microsoft's config, but silently keeps base's widths."""

    model_type = "florence2"

    def __init__(self, **fields: Any) -> None:
        fields.pop("auto_map", None)
        if isinstance(text := fields.get("text_config"), dict):
            fields["text_config"] = text | {"model_type": "bart"}
        if isinstance(vision := fields.get("vision_config"), dict) and "dim_embed" in vision:
            fields["vision_config"] = _from_microsoft(vision)
        fields["architectures"] = ["Florence2ForConditionalGeneration"]
        # vLLM captures its CUDA graphs for an encoder of this length.
        fields["max_source_positions"] = ENCODER_POSITIONS
        super().__init__(**fields)


def _from_microsoft(vision: dict[str, Any]) -> dict[str, Any]:
    temporal = vision.get("visual_temporal_embedding", {})
    return {key: value for key, value in vision.items() if key != "model_type"} | {
        "embed_dim": vision["dim_embed"],
        "max_position_embeddings": vision.get("image_pos_embed", {}).get("max_pos_embeddings", 50),
        "max_temporal_embeddings": temporal.get("max_temporal_embeddings", 100),
    }
