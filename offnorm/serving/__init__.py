"""The exported model: building, opening, recalibrating and converting it."""
