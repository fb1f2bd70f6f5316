"""The output below is for 3,000 test rows and 6 epochs."""

MAX_TEST_ROWS = 3000
MAX_EPOCHS = 6
