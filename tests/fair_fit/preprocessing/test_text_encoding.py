import numpy as np

from depstat.data.reading import read_column_unchecked
from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder, fit_encoder


def encode_values(encoder, values):
    output = np.zeros((len(values), encoder.width))
    encoder.encode_column(*read_column_unchecked("x", np.array(values, dtype=object)), output)
    return output


def test_saved_blank_level_keeps_its_column():
    encoder = CategoricalEncoder("x", ["", "a"], ["", "a"], [], has_missing=False)
    assert encode_values(encoder, ["a", "", None]).tolist() == [[0, 1], [1, 0], [0, 0]]


def test_numeric_text_without_errors_is_encoded_as_in_training():
    values = ["1", "2", "6", "#N/A"]
    encoder = fit_encoder(*read_column_unchecked("x", np.array(values)), is_invertible=False)
    assert (encode_values(encoder, values[:3]) == encode_values(encoder, values)[:3]).all()
