"""Nine-word child-directed sentences, each with one of the paper's keywords in its usual role."""

from dataclasses import dataclass

import numpy as np

KEYWORD_ROLES = {
    "mummy": "subject",
    "looks": "verb",
    "see": "verb",
    "big": "adjective",
    "square": "adjective",
    "lion": "noun",
    "bottle": "noun",
    "cat": "noun",
    "cow": "noun",
    "fish": "noun",
}
TRAIN_PER_KEYWORD = 49
TEST_PER_KEYWORD = 10

SUBJECTS = (
    "daddy", "granny", "grandpa", "baby", "teddy", "auntie", "uncle", "sister", "brother",
)  # fmt: skip
VERBS = ("want", "like", "hold", "take", "find", "get", "points", "waves")
VERBS_WITH_AT = ("looks", "points", "waves")
ADJECTIVES = (
    "little", "happy", "funny", "nice", "pretty", "old",
    "soft", "round", "red", "blue", "green", "yellow",
)  # fmt: skip
NOUNS = (
    "ball", "book", "car", "dog", "duck", "shoe", "apple", "cookie", "train",
    "horse", "doll", "spoon", "rabbit", "monkey", "truck", "bird", "flower", "banana",
)  # fmt: skip
CLOSINGS = (
    "over there", "right now", "once more", "this morning",
    "at home", "in here", "every day", "after lunch",
)  # fmt: skip


@dataclass(frozen=True)
class Sentence:
    """A sentence for the synthesiser to speak."""

    text: str
    keyword: str
    held_out: bool


def compose_sentences(rng: np.random.Generator) -> list[Sentence]:
    """590 different sentences: the paper's 40 + 450 for training, and 100 for the test."""
    sentences = []
    for keyword in KEYWORD_ROLES:
        texts: dict[str, None] = {}
        while len(texts) < TRAIN_PER_KEYWORD + TEST_PER_KEYWORD:
            texts[_compose(keyword, rng)] = None
        sentences += [
            Sentence(text, keyword, held_out=position >= TRAIN_PER_KEYWORD)
            for position, text in enumerate(texts)
        ]
    return sentences


def _compose(keyword: str, rng: np.random.Generator) -> str:
    role = KEYWORD_ROLES[keyword]
    subject = keyword if role == "subject" else rng.choice(SUBJECTS)
    verb = keyword if role == "verb" else rng.choice(VERBS)
    noun = keyword if role == "noun" else rng.choice(NOUNS)
    adjectives = rng.choice(ADJECTIVES, 2, replace=False).tolist()
    if role == "adjective":
        adjectives[rng.integers(2)] = keyword
    rest = f"the {' '.join(adjectives)} {noun} {rng.choice(CLOSINGS)}"

    if verb in VERBS_WITH_AT:
        forms = [f"{subject} {verb} at {rest}."]
    else:
        forms = [
            f"{subject} {'can' if verb == 'see' else 'will'} {verb} {rest}.",
            f"does {subject} {verb} {rest}?",
        ]
    return str(rng.choice(forms)).capitalize()
