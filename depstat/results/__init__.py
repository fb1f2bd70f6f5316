"""What the tests return: printouts in R's manner, frames and plots."""
