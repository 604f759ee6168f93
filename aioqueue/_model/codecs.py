"""Codecs for queues that are given by name."""

from contextlib import suppress
from typing import Any, NewType

from aioqueue._model.errors import PayloadError
from aioqueue._model.payload import Codec, check_json, codec_for

RawJSON = NewType("RawJSON", str)
"""A payload type for JSON that is text already. It is stored with its numbers as spelled."""


class _Raw(Codec[Any]):
    def __init__(self) -> None:
        pass

    def encode_all(self, values: list[str], first: int = 0) -> list[str]:
        texts: list[str] = []
        try:
            for value in values:
                texts.append(check_json(value))
        except PayloadError as error:
            raise PayloadError(f"item {first + len(texts)}: {error}") from None
        return texts

    def decode(self, text: str) -> str:
        return text


class PlainOr(Codec[Any]):
    """Plain JSON, as on any named queue; and also the type that the queue's worker takes."""

    def __init__(self, typed: Codec[Any]) -> None:
        self._plain, self._typed = codec_for(Any), typed

    def encode_all(self, values: list[Any], first: int = 0) -> list[str]:
        for codec in (self._plain, self._typed):
            with suppress(PayloadError):
                return codec.encode_all(values, first)
        return [self._either(value, number) for number, value in enumerate(values, first)]

    def _either(self, value: Any, number: int) -> str:
        for codec in (self._plain, self._typed):
            with suppress(PayloadError):
                return codec.encode(value)
        # Neither takes it: raise the error of the one that was probably meant.
        codec = self._plain if type(value) in (dict, list, float, str) else self._typed
        return codec.encode_all([value], number)[0]

    def decode(self, text: str) -> Any:
        return self._plain.decode(text)


def choose(type: Any) -> Codec[Any]:
    return _Raw() if type is RawJSON else codec_for(type)
