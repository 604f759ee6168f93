"""One module for each outside library. `import aioqueue` loads none of them."""
