# %% [markdown]
# # Removing an attribute from embeddings
#
# Short texts, written from the rows of Adult (Becker and Kohavi, CC BY 4.0), are embedded by a
# pretrained sentence model. Each text gets a random pronoun, which the embeddings should lose while
# they keep the occupation. We compare `FairVAE` with LEACE (Belrose et al. 2023), which removes
# everything that a linear model can use. If the attribute were related to the occupation, hiding it
# would also have to blur the occupation.

# %%
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

import depstat as ds
from depstat import fair_fit

# %% tags=["parameters"]
ROW_COUNT = 8000
MAX_EPOCHS = None


def embed_texts(texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)


# %%
people = ds.datasets.load_adult().dropna()[:ROW_COUNT]
is_female, half = np.random.default_rng(0).random(len(people)) < 0.5, len(people) // 2
texts = [
    f"{'She' if flag else 'He'} is {row.age}, has {row.education} education, and "
    f"works {row.hours_per_week} hours a week in {row.occupation} for a {row.workclass} employer."
    for row, flag in zip(people.itertuples(), is_female, strict=True)
]
embeddings = embed_texts(texts)

# %% [markdown]
# Both methods are fitted on the first half, and neither needs the attribute afterwards. For one
# attribute, LEACE subtracts the embeddings' regression on their best linear predictor of it.

# %%
centered = embeddings - embeddings[:half].mean(axis=0)
predictor = centered @ np.linalg.lstsq(centered[:half], scale(1.0 * is_female[:half]), 1e-4)[0]
slopes = predictor[:half] @ centered[:half] / (predictor[:half] ** 2).sum()

vae = fair_fit.FairVAE(
    requires_attribute=False,
    max_auc=0.55,
    max_epochs=MAX_EPOCHS,
    random_state=0,
    progress=False,
)
vae.fit(embeddings[:half], sensitive_features=is_female[:half])
print(vae.summary())
representations = {
    "original": embeddings,
    "LEACE": centered - np.outer(predictor, slopes),
    "FairVAE": vae.transform(embeddings, row_ids=people.index),
}

# %% [markdown]
# A small network is the probe. It is trained on the first half, and scored on the second. After
# LEACE it still finds the attribute, because that method leaves nonlinear traces.


# %%
def fit_probe(values, labels):
    return MLPClassifier(early_stopping=True, random_state=0).fit(values[:half], labels[:half])


scores, occupations = {}, people.occupation.cat.codes.to_numpy()
for name, values in representations.items():
    values = (values - values.mean(axis=0)) / values.std(axis=0).mean()
    probabilities = fit_probe(values, is_female).predict_proba(values[half:])[:, 1]
    scores[name] = {
        "AUC for pronoun": roc_auc_score(is_female[half:], probabilities),
        "accuracy for occupation": fit_probe(values, occupations).score(
            values[half:], occupations[half:]
        ),
    }
print(pd.DataFrame(scores).T.round(3))
