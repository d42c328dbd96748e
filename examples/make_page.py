"""Draws page.png, the example page: python examples/make_page.py (needs the DejaVu fonts)."""

import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

INTRO = (
    "The weather station on the north pier recorded rain on forty days this spring. "
    "May was the wettest month, and the wind came mostly from the west."
)
TABLE = [
    ("Month", "Rain (mm)", "Wet days"),
    ("March", "48", "11"),
    ("April", "62", "13"),
    ("May", "95", "16"),
]
STEPS = ["Replace the rain gauge before autumn.", "Move the wind vane above the roof line."]


def font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype("DejaVuSerif-Bold.ttf" if bold else "DejaVuSerif.ttf", size)


def draw_page() -> Image.Image:
    page = Image.new("L", (1240, 900), "white")
    draw = ImageDraw.Draw(page)
    draw.text((100, 70), "Harbour Weather Report", font=font(44, bold=True))
    draw.multiline_text((100, 160), textwrap.fill(INTRO, 76), font=font(25), spacing=10)
    draw.text((100, 280), "Rainfall by month", font=font(30, bold=True))
    for row, cells in enumerate(TABLE):
        for column, cell in enumerate(cells):
            x, y = 100 + 300 * column, 345 + 56 * row
            draw.rectangle((x, y, x + 300, y + 56), outline="black", width=2)
            draw.text((x + 18, y + 13), cell, font=font(25, bold=row == 0))
    draw.text((100, 630), "Next steps", font=font(30, bold=True))
    for number, step in enumerate(STEPS, 1):
        draw.text((120, 650 + 44 * number), f"{number}. {step}", font=font(25))
    return page


if __name__ == "__main__":
    draw_page().save(Path(__file__).with_name("page.png"), optimize=True)
