"""The output below is for 2,400 rows and 20 epochs, with a random network as the encoder."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

ROW_COUNT = 2400
MAX_EPOCHS = 20


def embed_texts(texts):
    words = CountVectorizer().fit_transform(texts)
    return np.tanh(words @ np.random.default_rng(0).normal(0, 0.3, (words.shape[1], 32)))
