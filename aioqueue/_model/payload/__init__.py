"""Payloads to JSON text and back: a value comes back as it went in, or is refused."""

from aioqueue._model.payload.codec import Codec, check_json, codec_for, encode_result, peek
from aioqueue._model.payload.limits import MAX_BYTES

__all__ = ["MAX_BYTES", "Codec", "check_json", "codec_for", "encode_result", "peek"]
