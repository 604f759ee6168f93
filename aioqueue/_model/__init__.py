"""Values and pure logic. Nothing here does I/O."""
