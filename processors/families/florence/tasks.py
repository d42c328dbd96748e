"""Florence-2's tasks and Microsoft's result format. Light, so that the client can share them."""

from typing import Any

from vlmserve.processors.messages import Task
from vlmserve.protocol.tasks import Region, Result

# fmt: off
TASKS = (
    Task("caption", "What does the image describe?", "text", None, "<CAPTION>"),
    Task("detailed_caption", "Describe in detail what is shown in the image.",
         "text", None, "<DETAILED_CAPTION>"),
    Task("more_detailed_caption", "Describe with a paragraph what is shown in the image.",
         "text", None, "<MORE_DETAILED_CAPTION>"),
    Task("ocr", "What is the text in the image?", "text", None, "<OCR>"),
    Task("ocr_lines", "What is the text in the image, with regions?",
         "quads", None, "<OCR_WITH_REGION>"),
    Task("detect", "Locate the objects with category name in the image.", "boxes", None, "<OD>"),
    Task("dense_caption", "Locate the objects in the image, with their descriptions.",
         "boxes", None, "<DENSE_REGION_CAPTION>"),
    Task("propose", "Locate the region proposals in the image.",
         "proposals", None, "<REGION_PROPOSAL>"),
    Task("ground", "Locate the phrases in the caption: {}",
         "boxes", "text", "<CAPTION_TO_PHRASE_GROUNDING>"),
    Task("find", "Locate {} in the image.", "shapes", "text", "<OPEN_VOCABULARY_DETECTION>"),
    Task("segment", "Locate {} in the image with mask",
         "masks", "text", "<REFERRING_EXPRESSION_SEGMENTATION>"),
    Task("segment_region", "What is the polygon mask of region {}",
         "masks", "region", "<REGION_TO_SEGMENTATION>"),
    Task("classify_region", "What is the region {}?", "text", "region", "<REGION_TO_CATEGORY>"),
    Task("describe_region", "What does the region {} describe?",
         "text", "region", "<REGION_TO_DESCRIPTION>"),
    Task("ocr_region", "What text is in the region {}?", "text", "region", "<REGION_TO_OCR>"),
)
# fmt: on
FREE_TEXT = Task("prompt", "{}", "text", "text")
_BY_NAME = {name: task for task in TASKS for name in (task.name, task.token)}


def microsoft_key(name: str) -> str:
    return (name in _BY_NAME and _BY_NAME[name].token) or name


def microsoft_value(result: Result) -> str | dict[str, Any]:
    """A result in the shape that Microsoft's processor gives it."""
    boxes = [region for region in result.regions if not region.polygons]
    masks = [region for region in result.regions if region.polygons]

    def labels(regions: list[Region]) -> list[str]:
        return [region.label for region in regions]

    bboxes = [region.box for region in boxes]
    polygons = [region.polygons or [] for region in masks]
    match _BY_NAME.get(result.task, FREE_TEXT).output:
        case "boxes" | "proposals":
            return {"bboxes": bboxes, "labels": labels(boxes)}
        case "quads":
            return {"quad_boxes": [rings[0] for rings in polygons], "labels": labels(masks)}
        case "masks":
            return {"polygons": polygons, "labels": labels(masks)}
        case "shapes":
            return {
                "bboxes": bboxes,
                "bboxes_labels": labels(boxes),
                "polygons": polygons,
                "polygons_labels": labels(masks),
            }
    # Region tasks keep their locations; other families' raw answers are of no use in this shape.
    own = result.task in _BY_NAME and _BY_NAME[result.task].takes != "region"
    return (result.text or "") if own else result.raw.strip()
