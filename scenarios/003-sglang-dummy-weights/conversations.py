"""Writes made-up conversations in ShareGPT's format."""

import argparse
import json
import random
from pathlib import Path

WORDS = ("the", "old", "road", "will", "go", "over", "a", "green", "hill", "and", "river", "to", "sea")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--count", type=int, required=True, help="conversations")
    parser.add_argument("--words", type=int, required=True, help="words in each turn")
    arguments = parser.parse_args()
    choose = random.Random(0).choices
    conversations = [
        {
            "conversations": [
                {"from": speaker, "value": " ".join(choose(WORDS, k=arguments.words))}
                for speaker in ("human", "gpt")
            ]
        }
        for _ in range(arguments.count)
    ]
    arguments.path.write_text(json.dumps(conversations))


if __name__ == "__main__":
    main()
