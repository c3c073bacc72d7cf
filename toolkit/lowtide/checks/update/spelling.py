"""Write a new value in the style of the one that it replaces."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import yaml

from lowtide.checks.update.events import NewValue

_TRUTHS = (("true", "false"), ("yes", "no"), ("on", "off"))
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<whole>[\d_]*)(?:\.(?P<fraction>[\d_]*))?(?:[eE][-+]?\d+)?"
)


def spell(new: NewValue, old: str) -> str:
    """Write a value in the style of `old`, which is the source text with any quotes."""
    quote = old[0] if old[:1] in ("'", '"') else ""
    bare = old[1:-1] if quote else old
    if new.kind == "text":
        return _text(new.value, quote)
    if new.kind == "boolean":
        return _truth(bare, is_true=new.value == "True")
    text = _number(new, bare) if new.kind == "number" else new.value
    # Quotes around an expression were only there for its operators.
    return f"{quote}{text}{quote}" if new.kind == "date" or _NUMBER.fullmatch(bare) else text


def spell_list(new: Sequence[NewValue | None], old: str) -> str:
    """Write a list, where None keeps the old value.

    The engines take a quoted number there for text.
    """
    bare = old.strip("'\"") if any(each and each.kind == "number" for each in new) else old
    return f"[{', '.join(spell(each, bare) if each else bare for each in new)}]"


def is_an_expression(new: NewValue, old: str) -> bool:
    bare = old.strip("'\"")
    return new.kind == "number" and bool(re.search(r"\d", bare)) and not _NUMBER.fullmatch(bare)


def usual_decimals(numbers: Iterable[str]) -> int:
    """Return how many decimals most of these amounts have. A rate below 1 is not an amount."""
    styles = filter(None, map(_NUMBER.fullmatch, numbers))
    amounts = (each for each in styles if each["whole"].strip("0_") and each["fraction"])
    counts = Counter(len(each["fraction"].replace("_", "")) for each in amounts)
    return max(counts, key=lambda decimals: (counts[decimals], decimals), default=0)


def with_decimals(new: NewValue, decimals: int) -> NewValue:
    """Give a number at least that many decimals, unless it is whole."""
    is_fraction = new.kind == "number" and not round(float(new.value), decimals).is_integer()
    return new._replace(decimals=max(new.decimals, decimals)) if is_fraction else new


def is_mentioned(old: str, name: str) -> bool:
    """Check whether a case's name holds this value, however it groups the digits."""
    if not re.fullmatch(r"[-+]?\d[\d_]*(\.\d*)?", old):
        is_a_truth = any(old.lower() in pair for pair in _TRUTHS)
        return bool(old and not is_a_truth and re.search(rf"(?<!\w){re.escape(old)}(?!\w)", name))
    value = abs(float(old.replace("_", "")))
    written = re.findall(r"\d+(?:[,_ \xa0\u202f]\d{3}(?!\d))*(?:[.,]\d+)?", name)
    numbers = (re.sub(r"[,_ \xa0\u202f](?=\d{3}(?!\d))", "", each) for each in written)
    # A single digit in a name usually numbers the case, or counts its people.
    return value not in range(10) and value in (float(x.replace(",", ".")) for x in numbers)


def _number(new: NewValue, old: str) -> str:
    style = _NUMBER.fullmatch(old)
    sign, whole, fraction = style.groups("") if style else ("", "", "")
    # A zero at the end, as in 0.50, shows that the author wants that many decimals.
    wanted = len(fraction.replace("_", "")) if fraction.endswith("0") else 0
    decimals, grouping = max(new.decimals, wanted), ("_" if "_" in whole else "")
    if not decimals and new.value.lstrip("-").isdecimal():
        text = f"{int(new.value):{grouping}}"
    else:
        text = f"{float(new.value) + 0.0:{grouping}.{decimals}f}"
    return f"+{text}" if sign == "+" and text[0] != "-" else text


def _truth(old: str, *, is_true: bool) -> str:
    word = next((pair for pair in _TRUTHS if old.lower() in pair), _TRUTHS[0])[not is_true]
    return word.upper() if old.isupper() else word.title() if old.istitle() else word


def _text(text: str, quote: str) -> str:
    is_plain = re.fullmatch(r"\w[\w .-]*", text) and _reads_back(text)
    if is_plain and not quote:
        return text
    if quote == "'" and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _reads_back(text: str) -> bool:
    try:
        return bool(yaml.safe_load(text) == text)
    except ValueError:  # Such as 2020-13-45, which YAML takes for a date.
        return False
