"""The size limit, for the command line."""

from aioqueue._model.payload import MAX_BYTES

__all__ = ["MAX_BYTES"]
