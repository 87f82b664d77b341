import numpy as np

from stackelberg_core.models import embeddings
from stackelberg_core.models.defaults import DEFAULT_EMBEDDER


def test_remembered_vectors_stay_right_as_others_take_their_places(monkeypatch):
    texts = np.array([f"{number} parcels of toys" for number in range(9)])
    expected, rng = embeddings.embedder(DEFAULT_EMBEDDER).embed(texts.tolist()), np.random.default_rng(0)
    monkeypatch.setattr(embeddings, "_REMEMBERED", 4)
    forgetful = embeddings.Embedder(DEFAULT_EMBEDDER)
    for asked in rng.integers(len(texts), size=(12, 6)):
        np.testing.assert_allclose(forgetful.embed(texts[asked].tolist()), expected[asked], atol=1e-5)
