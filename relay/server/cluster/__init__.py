"""What makes this daemon one node among several."""
