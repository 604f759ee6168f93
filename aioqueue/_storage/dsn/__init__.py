"""Which database to use, and its address as asyncpg wants it.

Addresses are read here and not by asyncpg, which quotes pieces of passwords in its errors and
sends the libpq options that it does not know to the server. No message here quotes the address.
"""

from aioqueue._storage.dsn.address import Address
from aioqueue._storage.dsn.reading import resolve

__all__ = ["Address", "resolve"]
