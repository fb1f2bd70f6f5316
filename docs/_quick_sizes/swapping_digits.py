"""The output below is for 1,000 images, 2 epochs and one beta, so the digits are illegible."""

TRAINING_IMAGE_COUNT = 1000
TEST_IMAGE_COUNT = 100
BATCH_SIZE = 64
EPOCHS = 2
BETAS = [1e7]
