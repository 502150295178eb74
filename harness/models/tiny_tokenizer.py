"""The tiny models' tokenizer: ASCII characters and common words, so any run of tokens is valid text."""

import json
import string
from collections.abc import Mapping, Sequence
from pathlib import Path

SPECIAL_TOKENS = ("<unk>", "<s>", "</s>")
UNKNOWN_ID, BEGIN_ID, END_ID = range(3)

_WORDS = """
the a an and or but if then not no yes of to in on at by for from with into over under is are was were be
has have had do does can will may I you he she it we they my your our their this that what which who how
why when where one two three four five six seven eight nine ten first last next new old big small long short
good red green blue white black day night year time name word line list story question answer number city
road river hill sea sky sun moon star rain wind tree leaf stone house door table book fruit apple pear plum
bread water cat dog bird fish horse go come see say tell ask give take make find know think read write count
run walk open close start stop user assistant system hello please thanks here there now again very all
some more
"""
VOCABULARY = (
    *SPECIAL_TOKENS,
    *(string.ascii_letters + string.digits + string.punctuation + " \n"),
    *(" " + word for word in _WORDS.split()),
)

_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] + ': ' + message['content'] + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def write(
    folder: Path,
    vocabulary: Sequence[str] = VOCABULARY,
    tags: Sequence[str] = (),
    decoder: Mapping[str, object] | None = None,
) -> None:
    """Write the files that transformers loads as a fast tokenizer. `tags` are never split, nor skipped."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary.index(token), "content": token, "special": token not in tags, **flags}
            for token in (*SPECIAL_TOKENS, *tags)
        ],
        "normalizer": None,
        "pre_tokenizer": None,
        "post_processor": None,
        "decoder": decoder or {"type": "Fuse"},
        # With equal scores, a unigram model picks the split that has the fewest tokens.
        "model": {"type": "Unigram", "unk_id": UNKNOWN_ID, "vocab": [[token, -1.0] for token in vocabulary]},
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": SPECIAL_TOKENS[UNKNOWN_ID],
        "bos_token": SPECIAL_TOKENS[BEGIN_ID],
        "eos_token": SPECIAL_TOKENS[END_ID],
        "clean_up_tokenization_spaces": False,
        "chat_template": _CHAT_TEMPLATE,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=1) + "\n")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1) + "\n")
