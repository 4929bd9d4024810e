"""What people read. The terminal and the page share it."""
