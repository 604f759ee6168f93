"""Speed and memory of aioqueue, measured beside its peers. See README.md here."""
