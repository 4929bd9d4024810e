"""The hub, which owns the state and the journal, and the queries through which the rest reads them."""
