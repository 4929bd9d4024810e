"""What `relay connect` changes in each agent's own settings, and what `relay doctor` looks for there."""
