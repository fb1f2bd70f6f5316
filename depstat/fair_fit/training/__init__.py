"""The trainer that the predictors and the autoencoder share."""
