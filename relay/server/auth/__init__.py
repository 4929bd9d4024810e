"""Tokens, and who may use which route."""
