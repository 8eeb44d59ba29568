"""The SavedModel: building it, opening it, and scoring with it."""
