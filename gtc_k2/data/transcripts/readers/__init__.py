"""The readers of subtitles, JSON, tables, manifests and folders, which `files.py` chooses among."""
