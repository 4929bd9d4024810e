"""OpenCode: a plugin that hands its events to a process of ours, and posts what that process says."""
