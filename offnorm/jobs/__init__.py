"""Work on a finished model: scoring many files, and pushing it to a serving folder."""
