"""Small tools for tasks and threads."""
