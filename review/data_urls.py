"""Data URLs, which embed images in pages and Label Studio tasks without a file or a server."""

from base64 import b64encode


def encode_data_url(content: bytes, subtype: str = "png") -> str:
    """Return `content` as a base64 data URL of the media type `image/{subtype}`."""
    return f"data:image/{subtype};base64,{b64encode(content).decode()}"
