"""The journal, which holds every record on disk, and the SQLite index that is derived from it."""
