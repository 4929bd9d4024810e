"""The page, and what it is sent. They ship together, so none of this is an API for other programs."""
