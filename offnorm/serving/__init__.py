"""The exported model: building it, loading it and scoring files with it."""
