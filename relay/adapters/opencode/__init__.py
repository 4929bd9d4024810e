"""OpenCode: a plugin passes its events to a child process, and posts that process's replies."""
