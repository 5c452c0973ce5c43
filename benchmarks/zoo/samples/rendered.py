"""Renders text for the OCR models, in Pillow's own font. The labels are generated with the pictures."""

from functools import cache
from random import Random

from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks.zoo.models import ROOT
from benchmarks.zoo.samples.split import Split

_LINE_HEIGHT = 48
_PAGE_SIDE = 320
_SHRINK = 0.4
"""The detector was trained to mark each line's box, shrunk by this ratio (Liao et al., 2020)."""
Colour = tuple[int, ...]


def _colours(random: Random) -> tuple[Colour, Colour]:
    """Gives the paper and the ink. A fifth of the time, the ink is the lighter."""
    light, dark = (tuple(random.randint(*span) for _ in range(3)) for span in ((180, 255), (0, 80)))
    return (dark, light) if random.random() < 0.2 else (light, dark)


@cache
def _words() -> list[str]:
    """They are the licence's, since that never changes."""
    return (ROOT / "LICENSE").read_text().split()


def _phrase(random: Random, size: int, width: float) -> str:
    """Gives words in a row, as far as they fit."""
    words, font = _words(), ImageFont.load_default(size)
    start = random.randrange(len(words) - 20)
    text = " ".join(words[start : start + 20])[:50]
    while font.getlength(text) > width:
        text = text[:-1]
    return text.strip()


def _blurred(image: Image.Image, random: Random) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.8)))


def _line(random: Random, width: int) -> Image.Image:
    (paper, ink), size = _colours(random), random.randint(28, 38)
    image, place = Image.new("RGB", (width, _LINE_HEIGHT), paper), (4, _LINE_HEIGHT / 2 + random.randint(-2, 2))
    ImageDraw.Draw(image).text(place, _phrase(random, size, width - 8), ink, ImageFont.load_default(size), "lm")
    return _blurred(image, random)


def lines(split: Split) -> None:
    """They have no labels, so the source's reading is the reference."""
    for index in range(split.count):
        _line(split.random, 320).save(split.path(split.name, f"{split.name}-{index}.png"))


def turned_lines(split: Split) -> None:
    """Class 0 is upright, and class 1 is upside down."""
    for index in range(split.count):
        turned = index % 2
        line = _line(split.random, 192).rotate(180 * turned)
        line.save(split.path(split.name, str(turned), f"{split.name}-{index}.png"))


def pages(split: Split) -> None:
    random = split.random
    for index in range(split.count):
        paper, ink = _colours(random)
        page, mask = Image.new("RGB", (_PAGE_SIDE, _PAGE_SIDE), paper), Image.new("L", (_PAGE_SIDE, _PAGE_SIDE))
        pen, y = ImageDraw.Draw(page), random.randint(5, 40)
        while y < _PAGE_SIDE - 40:
            size, x = random.randint(16, 30), random.randint(5, 100)
            text, font = _phrase(random, size, random.uniform(120, _PAGE_SIDE - x - 5)), ImageFont.load_default(size)
            pen.text((x, y), text, ink, font)
            across, down = font.getlength(text), 1.2 * size
            inset = across * down * (1 - _SHRINK**2) / (2 * (across + down))
            ImageDraw.Draw(mask).rectangle((x + inset, y + inset, x + across - inset, y + down - inset), 1)
            y += size + random.randint(10, 40)
        for kind, image in (("images", _blurred(page, random)), ("masks", mask)):
            image.save(split.path(kind, split.name, f"{split.name}-{index}.png"))
