"""All SQL, and the only code that talks to a database driver."""
