"""The output below is for one fold, two strengths and few training steps."""

FOLDS = [1]
STRENGTHS = [1 / 16, 4]
EVASION_STRENGTHS = [16]
EPOCHS = 5
LEARNING_RATE = 4e-3
LBFGS_ITERATIONS = 15
