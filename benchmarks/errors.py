"""The ways a measurement can go wrong."""


class BenchmarkError(Exception):
    """A measurement could not be made, or cannot be trusted."""


class WrongResult(BenchmarkError):
    """A system lost an item, repeated one, or broke a limit or an order."""
