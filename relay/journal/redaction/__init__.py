"""Erases secrets from a data directory that no daemon is using. See docs/howto/erasing.md."""
