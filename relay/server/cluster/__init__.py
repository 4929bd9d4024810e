"""Runs this daemon as one node of a cluster."""
