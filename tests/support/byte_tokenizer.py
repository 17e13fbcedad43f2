"""A stand-in tokenizer for models whose own is not at hand."""

import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def write_byte_tokenizer(folder, added, normalizer=None):
    """A token for each byte, and the model's real added tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.normalizer = normalizer
    document = json.loads(tokenizer.to_str())
    flags = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
    document["added_tokens"] = [flags | token | {"id": 256 + i} for i, token in enumerate(added)]
    (folder / "tokenizer.json").write_text(json.dumps(document))
