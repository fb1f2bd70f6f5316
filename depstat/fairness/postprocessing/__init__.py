"""The repair of a fitted model's scores."""
