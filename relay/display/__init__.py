"""The wording and layout that the terminal and the page share."""
