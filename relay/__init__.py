"""A durable journal, live view and approval inbox for fleets of AI coding agents."""

__version__ = "0.2.0"
