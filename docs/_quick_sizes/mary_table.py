"""The output below is for one seed, at most 1,000 rows, 2 epochs and one variant."""

SEEDS = [0]
MAX_ROWS = 1000
MAX_VARIANTS = 1
ADAM_SETTINGS = {"epochs": 2, "learning_rate": 3e-3}
