"""Harnesses that run a command at each step: one runner, and one small adapter for each."""
