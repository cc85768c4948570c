"""Driving review.html in Chromium, opened from disk."""

import io

from PIL import Image


def card(page, source):
    return page.locator("article", has=page.get_by_role("heading", name=source, exact=True))


def press(page, source, button):
    card(page, source).get_by_role("button", name=button).click()


def opened(page, site):
    page.goto((site.folder / "review.html").as_uri())
    return page


def drag(page, grip, dx, dy):
    """By so many pixels of a photograph that is 320 wide."""
    scale = page.locator("#canvas").bounding_box()["width"] / 320
    handle = page.locator(f'[data-grip="{grip}"]').bounding_box()
    x, y = handle["x"] + handle["width"] / 2, handle["y"] + handle["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + dx * scale, y + dy * scale)
    page.mouse.up()


def type_box(page, source, box):
    press(page, source, "Draw box")
    for name, number in zip(("Left", "Top", "Width", "Height"), box, strict=True):
        page.get_by_role("dialog").get_by_label(name, exact=True).fill(str(number))


def painted(page):
    """The editor's picture of the crop, at 64 px."""
    return Image.open(io.BytesIO(page.locator("#result").screenshot())).convert("RGB").resize((64, 64))


def save_corrections(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save corrections").click()
    download.value.save_as(path)
    return path
