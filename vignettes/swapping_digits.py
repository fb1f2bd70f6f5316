# %% [markdown]
# # Swapping digit and colour
#
# A code that hides a group can be decoded into another. On MNIST (LeCun, Cortes and Burges) the
# group is the digit, and the code keeps the handwriting. On Color MNIST it is the colour.
# [The results](../papers.md) are beside the paper's.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import depstat as ds
from depstat import fair_fit

# %% tags=["parameters"]
TRAINING_IMAGE_COUNT = 60_000
TEST_IMAGE_COUNT = 4000
BATCH_SIZE = 256
EPOCHS = 8
BETAS = [0, 1e7]

# %%
train = [part[:TRAINING_IMAGE_COUNT] for part in ds.datasets.load_mnist()]
test = [part[:TEST_IMAGE_COUNT] for part in ds.datasets.load_mnist(subset="test")]


def add_colors(images):
    colors = np.arange(len(images)) % 3
    return images[:, None] * np.eye(3, dtype=np.float32)[colors, :, None, None], colors


def fit_vae(images, groups, beta):
    vae = fair_fit.FairVAE(
        10,
        beta=beta,
        hidden=(128,),
        batch_size=BATCH_SIZE,
        learning_rate=1e-2,
        max_epochs=EPOCHS,
        validation_fraction=0,
        random_state=0,
        progress=False,
    )
    return vae.fit(images, sensitive_features=groups)


def draw_swaps(ax, images, swaps):
    rows = [part[:10] for part in (images, *swaps)]
    grid = np.concatenate([np.concatenate(row, axis=-1) for row in rows], axis=-2)
    ax.imshow(grid if grid.ndim == 2 else grid.transpose(1, 2, 0), cmap="gray")
    ax.set(title="Top row: the originals", xticks=[], yticks=[])


# %% [markdown]
# Two numbers go with the pictures, both on test images. The first is the accuracy with which an SVM
# recovers the group from the code. The second is the share of swapped images that show the
# requested group, according to a digit classifier or to the brightest channel. A beta of 0 is the
# same model without the penalty.

# %%
reader = make_pipeline(PCA(40, random_state=0), SVC())
reader.fit(train[0][:10_000].reshape(-1, 28 * 28), train[1][:10_000])
tasks = {
    "digit": (train, test, lambda images: reader.predict(images.reshape(len(images), -1))),
    "colour": (
        add_colors(train[0]),
        add_colors(test[0]),
        lambda images: images.sum((2, 3)).argmax(1),
    ),
}
figure, axes = plt.subplots(1, 2, figsize=(8, 5), layout="constrained")
rows = []
for ax, (name, (training, (images, groups), predict_groups)) in zip(
    axes, tasks.items(), strict=True
):
    for beta in BETAS:
        vae = fit_vae(*training, beta)
        z, half = vae.transform(images, sensitive_features=groups, rng=0), len(images) // 2
        swaps = [vae.inverse_transform(z[:half], group) for group in np.unique(groups)]
        matches = [(predict_groups(v) == k)[groups[:half] != k] for k, v in enumerate(swaps)]
        accuracy = SVC().fit(z[half:], groups[half:]).score(z[:half], groups[:half])
        rows.append((name, beta, accuracy, np.concatenate(matches).mean()))
    draw_swaps(ax, images, swaps)
pd.DataFrame(rows, columns=["group", "beta", "probe accuracy", "swaps as requested"]).round(3)
