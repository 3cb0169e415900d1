"""Traversals as a GIF."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ivae_da.figures.canvas import as_image, mosaic

WIDTH, MARGIN = 1200, 240


def animation(tiles: np.ndarray, titles: list[str]) -> bytes:
    """For tiles (latents, rows, steps, C, H, W): a line for each latent, sweeping there and back."""
    font, frames = ImageFont.load_default(14), []
    for step in range(tiles.shape[2]):
        picture = as_image(mosaic(tiles[:, :, step]))
        zoom = min(max(1, 56 // tiles.shape[-2]), WIDTH / picture.width)
        picture = picture.resize((round(picture.width * zoom), round(picture.height * zoom)), Image.Resampling.NEAREST)
        frame = Image.new("RGB", (picture.width + MARGIN, picture.height), "white")
        frame.paste(picture, (MARGIN, 0))
        for line, title in enumerate(titles):
            middle = (line + 0.5) * picture.height / len(titles)
            ImageDraw.Draw(frame).text((6, middle), " ".join(title.split())[:34], "black", font, anchor="lm")
        frames.append(frame)
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:] + frames[-2:0:-1], duration=110, loop=0)
    return buffer.getvalue()
