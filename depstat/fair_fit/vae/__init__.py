"""The variational autoencoder whose codes are independent of sensitive groups."""
