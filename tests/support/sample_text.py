"""Seeded text, for tests that must run without a data folder."""

import random


def sample_text(sentences=1000):
    """Sentences of made-up words, a few of them common and most rare."""
    rng = random.Random(0)
    syllables = [c + v for c in "bdfghklmnprstvw" for v in "aeioué"]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 3))) for _ in range(600)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return "".join(
        " ".join(rng.choices(words, weights, k=rng.randint(4, 14))).capitalize()
        + rng.choice([". ", ". ", "? ", ".\n"])
        for _ in range(sentences)
    )
