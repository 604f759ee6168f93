"""`python -m aioqueue`."""

from aioqueue._cli import main

if __name__ == "__main__":
    main()
