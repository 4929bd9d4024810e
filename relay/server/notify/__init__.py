"""Tells people, through their own services, what waits for them."""
