"""Puts a cluster's commands in one order through NATS JetStream. Needs the `cluster` extra."""
