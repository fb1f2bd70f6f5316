"""The output below is for 1,500 rows and 5 epochs, which is too little to rank the methods."""

MAX_ROWS = 1500
EPOCHS = {"Adult": 5, "Diabetes": 5}
OPTIMIZER_SETTINGS = {"batch_size": 256, "learning_rate": 1e-2}
FOREST_SIZE = 10
BOOSTING_ROUNDS = 3
