"""A preview of a dataset after preprocessing."""

import numpy as np
from PIL import Image, ImageDraw

from interp_core.data.dataset import to_model_inputs
from interp_core.data.samples import Samples
from interp_core.data.schema import format_number
from review.drawing import PADDING, TEXT_COLOUR, encode_png, to_pil_image
from review.text_drawing import draw_table, load_font, truncate_text

IMAGES_PER_LINE = 10
MAX_LINE_COUNT = 60
THUMBNAIL_SIZE = 72
NAME_WIDTH = 150


def draw_contact_sheet(samples: Samples) -> bytes:
    """Return a PNG of evenly spaced images or table rows from `samples`."""
    return encode_png(_draw_rows(samples) if samples.inputs.columns else _draw_images(samples))


def _draw_images(samples: Samples) -> Image.Image:
    """Draw one line for each class, or for each decile of a numeric target."""
    labels = samples.labels.values
    values = samples.inputs.values
    if samples.labels.is_numeric:
        deciles = np.array_split(labels.argsort(kind="stable"), min(10, len(labels)))
        lines = [
            (f"{format_number(labels[rows[0]])} to {format_number(labels[rows[-1]])}", rows)
            for rows in deciles
        ]
    else:
        names = samples.labels.classes[:MAX_LINE_COUNT]
        lines = [(name, np.flatnonzero(labels == label)) for label, name in enumerate(names)]
    shape = values.shape[2:]
    height, width = (max(1, THUMBNAIL_SIZE * side // max(shape)) for side in shape)
    pitch = max(height, 24) + PADDING
    sheet = Image.new(
        "RGB",
        (NAME_WIDTH + IMAGES_PER_LINE * (width + PADDING), PADDING + len(lines) * pitch),
        "white",
    )
    for line_index, (name, rows) in enumerate(lines):
        top = PADDING + line_index * pitch
        caption = truncate_text(name, NAME_WIDTH - 2 * PADDING)
        ImageDraw.Draw(sheet).text(
            (PADDING, top + height / 2), caption, TEXT_COLOUR, load_font(), anchor="lm"
        )
        stride = max(1, len(rows) // IMAGES_PER_LINE)
        for column, row in enumerate(rows[::stride][:IMAGES_PER_LINE]):
            tile = to_pil_image(to_model_inputs(values[row]), width, height)
            sheet.paste(tile, (NAME_WIDTH + column * (width + PADDING), top))
    return sheet


def _draw_rows(samples: Samples) -> Image.Image:
    inputs = samples.inputs
    labels = samples.labels
    rows = np.arange(len(samples))[:: max(1, len(samples) // 6)][:6]
    targets = [
        format_number(y) if labels.is_numeric else labels.classes[y] for y in labels.values[rows]
    ]
    lines = [
        [
            name,
            *(inputs.preparation.format_cell(name, value) for value in inputs.values[rows, column]),
        ]
        for column, name in enumerate(inputs.columns[:MAX_LINE_COUNT])
    ]
    note = f"{len(rows)} of {len(samples):,} rows; {len(lines)} of {len(inputs.columns)} columns."
    return draw_table([["Target", *targets], *lines], note, highlighted_columns=range(0))
