"""Images as they are embedded in a report, within a size limit."""

import io

from PIL import Image

from review.data_urls import encode_data_url

MAX_CARD_BYTES = 2**16
MAX_TOTAL_CARD_BYTES = 2_700_000
"""For up to `REFERENCE_CARD_COUNT` cards. Base64 adds a third; a report may have 5 MB."""
REFERENCE_CARD_COUNT = 100
WEBP_QUALITY = 45
DOWNSCALE_FACTOR = 0.88


def encode_card_url(png: bytes, card_count: int = 1) -> str:
    """Return a data URL of a card, in a report that has `card_count` cards."""
    max_bytes = MAX_TOTAL_CARD_BYTES // min(card_count, REFERENCE_CARD_COUNT)
    return encode_image_url(png, min(max_bytes, MAX_CARD_BYTES))


def encode_image_url(png: bytes, max_bytes: int) -> str:
    """Return a data URL of `png`, compressed lossily and then downscaled to fit `max_bytes`."""
    if len(png) <= max_bytes:
        return encode_data_url(png)
    original = image = Image.open(io.BytesIO(png)).convert("RGB")
    while True:
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", quality=WEBP_QUALITY)
        if buffer.tell() <= max_bytes or min(image.size) < 2:
            return encode_data_url(buffer.getvalue(), "webp")
        width, height = (int(DOWNSCALE_FACTOR * side) for side in image.size)
        image = original.resize((width, height), Image.Resampling.LANCZOS)
