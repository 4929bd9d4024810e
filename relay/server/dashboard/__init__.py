"""The dashboard and its data. The two ship together, so none of this is an API for other programs."""
