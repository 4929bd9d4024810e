"""The routes of the protocol, and what their handlers share."""
