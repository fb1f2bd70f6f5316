"""Methods that the papers compare themselves with, written from their descriptions."""
