"""The layout of a folder of verdicts, which both a review and a station write."""

FILE, COPIES = "verdicts.sqlite", "images"
SCHEMA = """
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, label TEXT NOT NULL, kind TEXT NOT NULL, path TEXT NOT NULL,
    time TEXT NOT NULL, model_id TEXT NOT NULL, details TEXT NOT NULL, undone INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE requests (name TEXT PRIMARY KEY, verdict INTEGER NOT NULL);
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""
