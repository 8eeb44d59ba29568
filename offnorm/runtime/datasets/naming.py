"""What the words in a name say, however they are joined: `abnormal_dir`, `NotOK`, `02-test set` or `goodparts`."""

import dataclasses
import functools
import re
import unicodedata
from typing import Literal

from .entries import ANOMALOUS_WORDS, NORMAL_WORDS, ROLE_WORDS, Role

Label = Literal["normal", "anomalous", "mixed"]


def words_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


def normalised(name: str) -> str:
    return unicodedata.normalize("NFKC", name)


# These suggest a defect, but may also describe a good part, so they never overrule a plain word for normal.
DAMAGE_WORDS = words_of(
    "broken cancer contaminated contamination crack cracked cracks damage damaged dent dented dents diseased fails "
    "failure failures fault faults flaw flawed flaws invalid lesion lesions malignant outlier outliers rejected "
    "rejects scrap scratch scratched scratches tumors tumours abnormals abnormality abnormalities defected"
)
MASK_WORDS = words_of("mask masks gt groundtruth truth labels annotations segmentations")
PICTURE_WORDS = words_of("data image images img imgs rgb dir folder")
FILLER_WORDS = PICTURE_WORDS | words_of(
    "all and binary case cases class dataset directory example examples files frames ground items label only part "
    "parts patches photo photos pics pictures pixel products sample samples scans seg segmentation set slides split "
    "tiles with"
)
_NEGATIONS, _ABSENCES = words_of("no non not un without"), words_of("free less")
TURNING_WORDS = _NEGATIONS | _ABSENCES
LABEL_WORDS = NORMAL_WORDS | ANOMALOUS_WORDS | DAMAGE_WORDS
KNOWN_WORDS = LABEL_WORDS | MASK_WORDS | FILLER_WORDS | TURNING_WORDS | ROLE_WORDS.keys()
_ROLES_ONLY_ALONE = words_of("labelled labeled valid")
_LONGEST_RUN = 60

# Names of a task or a place, whose first word is no label or split.
_PHRASES = re.compile(r"\b\w+ detection\b|\btest (rig|bench|station|stand)\b")
CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# A UUID, a checksum, or a long run that keeps changing between letters and digits.
IDENTIFIER = re.compile(
    r"(?<![a-z\d])(?:[a-f\d]{8}(?:-[a-f\d]{4}){3}-[a-f\d]{12}"
    r"|(?=[a-f\d]{8})(?=\d*[a-f]+\d+[a-f]|[a-f\d]{16})[a-f\d]+"
    r"|(?=[a-z\d]{20})\d*(?:[a-z]+\d+){5,}[a-z]*)(?![a-z\d])",
    re.IGNORECASE,
)
# Words that are unmistakable even when they are glued to an unknown one.
_GLUED = re.compile(
    r"((?:no|non|not|un)?(?:abnormal|anomal(?:y|ies|ous)|defect(?:ive|s)?|faulty|damaged|broken)(?:free|less)?"
    r"|^(?:good|bad(?!minton)|normal(?!i[sz]))(?=.{4}))"
)


@dataclasses.dataclass(frozen=True)
class Meaning:
    """`plain` is true if no word is unknown, as in `normal_dir` but not in `normal_wear`."""

    words: tuple[str, ...]
    label: Label | None
    role: Role | None
    plain: bool

    @property
    def names_masks(self) -> bool:
        """True of `mask_dir`, but not of `with_mask` or `no_mask`."""
        before = {"with", *_NEGATIONS}
        return any(name in MASK_WORDS and before.isdisjoint(self.words[:at][-1:]) for at, name in enumerate(self.words))

    @property
    def subject(self) -> str:
        """The words that tell of the content: `crack` in both `test_crack_images` and `crack_masks`."""
        silent = FILLER_WORDS | MASK_WORDS | ROLE_WORDS.keys()
        return "_".join(name for name in self.words if name not in silent)


@functools.lru_cache(maxsize=4096)
def meaning_of(name: str) -> Meaning:
    """Reads the name of a folder or file, or a label."""
    words = _split(name)
    roles = {ROLE_WORDS[word] for word in words if word in ROLE_WORDS and word not in _ROLES_ONLY_ALONE}
    plain = all(word.isdecimal() or (word in KNOWN_WORDS and word not in DAMAGE_WORDS) for word in words)
    return Meaning(words, _label(words), roles.pop() if len(roles) == 1 else None, plain)


def near_normal(label: str) -> str | None:
    """The word for normal that an unknown word is one typing error away from."""
    if label in LABEL_WORDS:
        return None
    # Too many real kinds of defect, such as `ic`, are one letter from `io`.
    return next((word for word in sorted(NORMAL_WORDS - {"io"} | {"false"}) if one_slip_apart(label, word)), None)


def one_slip_apart(first: str, second: str) -> bool:
    """One letter was added, dropped or changed, or two neighbours were swapped."""
    same = next((at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]), None)
    if same is None:
        return abs(len(first) - len(second)) == 1
    rest, other = first[same:], second[same:]
    swapped = rest[1::-1] + rest[2:]
    return other in (rest[1:], swapped) or other[1:] in (rest, rest[1:])


def _split(name: str) -> tuple[str, ...]:
    runs = re.findall(r"[^\W\d_]+|\d+", IDENTIFIER.sub(" id ", normalised(name)))
    if (joined := "".join(runs).lower()) in KNOWN_WORDS:  # such as n.i.O.
        return (joined,)
    words: list[str] = []
    for run in runs:
        pieces = [run] if _known_words(run.lower()) else CAMEL_CASE.split(run)
        for piece in map(str.lower, pieces):
            for unglued in [piece] if _known_words(piece) else filter(None, _GLUED.split(piece)):
                words += _known_words(unglued) or (unglued,)
    return tuple(_PHRASES.sub(lambda phrase: phrase[0].replace(" ", "-"), " ".join(words)).split())


@functools.lru_cache(maxsize=4096)
def _known_words(letters: str) -> tuple[str, ...]:
    """The known words that make up all of `letters`, the longest first; none if there are no such words."""
    if letters in KNOWN_WORDS:
        return (letters,)
    if len(letters) <= _LONGEST_RUN:
        for cut in range(len(letters) - 2, 1, -1):
            if letters[:cut] in KNOWN_WORDS and (rest := _known_words(letters[cut:])):
                return (letters[:cut], *rest)
    return ()


def _label(words: tuple[str, ...]) -> Label | None:
    said: set[Label] = set()
    for at, word in enumerate(words):
        if word not in LABEL_WORDS:
            continue
        before, after = words[:at], words[at + 1 :]
        is_normal = word in NORMAL_WORDS
        negated = not (_NEGATIONS.isdisjoint(before[-1:]) and _ABSENCES.isdisjoint(after[:1]))
        if negated or (is_normal and "not" in before):
            is_normal = not is_normal
        said.add("normal" if is_normal else "anomalous")
    return "mixed" if len(said) > 1 else next(iter(said), None)
