"""Replace expected values in a test file, and leave every other byte as it is."""

import codecs
import difflib
import json
import os
import re
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import yaml
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from lowtide.checks.update.events import NewValue, Remark, WrongValue
from lowtide.core.plan import casefile

_ANCHOR_OR_TAG = re.compile(r"(?:[&!]\S*\s+)*")
_TAG = re.compile(r"(?<!\S)!\S*\s+")
_QUOTED_OR_COMMENT = re.compile(r"""(?<![\w'"])(?:"(?:\\.|[^"\\])*"|'[^']*')|(?<!\S)(#.*)""")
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


class EditedError(Exception):
    """Someone else has changed the file."""


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    line: int
    remark: str
    """What beside the value, or in it, may still show the old working."""


class CaseFile:
    """One file of cases, with its edits and the values left alone, both by the case's index."""

    def __init__(self, path: Path, name: str, wrong: Mapping[int, Sequence[WrongValue]]) -> None:
        self.path, self.name = path, name
        self._content = path.read_bytes()
        self._bom = codecs.BOM_UTF8 if self._content.startswith(codecs.BOM_UTF8) else b""
        self.edits: dict[int, list[Edit]] = {}
        self.left: dict[int, list[tuple[WrongValue, Remark]]] = {}
        with casefile.composed(path) as (self._text, self._loader, cases):
            self._line_starts = [0, *(end.end() for end in casefile.LINE_END.finditer(self._text))]
            self._uses = Counter(id(node) for case in cases for node in self._nodes(case))
            self._decimals = usual_decimals(self._expected_numbers(cases))
            self._stale_names: dict[int, Remark] = {}
            for index, values in wrong.items():
                for value in values:
                    self._add(index, cases[index], value)
        self._loader = None
        self._drop_unreadable_edits()

    def remarks(self) -> list[Remark]:
        """Point out the edited cases whose names hold a value that is being replaced."""
        return [remark for index, remark in self._stale_names.items() if index in self.edits]

    def diff(self) -> str:
        old, new = (self._bom.decode() + text for text in (self._text, self.new_text()))
        old_name, new_name = self._names_in_a_diff()
        lines = difflib.unified_diff(_lines(old), _lines(new), old_name, new_name)
        end = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith("\n") else line + end for line in lines)

    def write(self) -> None:
        """Write the new text, and keep the file's links, owner, permissions and attributes."""
        target = self.path.resolve()
        status, content = target.stat(), self._bom + self.new_text().encode()
        # root may write to any file, so the permission bits are checked as well.
        if not (status.st_mode & stat.S_IWUSR and os.access(target, os.W_OK)):
            raise PermissionError(0, "it is read-only")
        handle, name = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
        partial = Path(name)
        try:
            with open(handle, "wb") as file:
                can_replace = status.st_nlink == 1 and _copy_owner(status, partial)
                shutil.copystat(target, partial)
                _write_through(file, content)
            if target.read_bytes() != self._content:
                raise EditedError
            if can_replace:
                partial.replace(target)
            else:
                # If a kill interrupts this, the whole new text is still in the file beside it.
                self._overwrite(target, content)
        finally:
            partial.unlink(missing_ok=True)

    def _overwrite(self, target: Path, content: bytes) -> None:
        with target.open("r+b") as file:
            try:
                _write_through(file, content)
            except OSError:
                _write_through(file, self._content)
                raise

    def new_text(self) -> str:
        parts, done = [], 0
        for edit in sorted(edit for edits in self.edits.values() for edit in edits):
            parts += [self._text[done : edit.start], edit.text]
            done = edit.end
        return "".join([*parts, self._text[done:]])

    def _names_in_a_diff(self) -> list[str]:
        """Name the file as `git apply` wants: from the working folder, and past any link."""
        real, here = self.path.resolve(), Path.cwd().resolve()
        name = str(real.relative_to(here)) if real.is_relative_to(here) else self.name
        if re.search(r'["\\\t\n\r]', name):
            return [json.dumps(f"{side}/{name}", ensure_ascii=False) for side in "ab"]
        # A tab marks where a name with a space in it ends.
        return [f"{side}/{name}\t" if " " in name else f"{side}/{name}" for side in "ab"]

    def _expected_numbers(self, cases: list[Node]) -> Iterator[str]:
        for case in cases:
            _, output = casefile.fields_of(self._loader, case).get("output", (None, None))
            nodes = self._nodes(output) if output else ()
            yield from (node.value for node in nodes if node.tag.endswith(":float"))

    def _drop_unreadable_edits(self) -> None:
        """Keep an edit that would make the file unreadable from spoiling the other cases'."""
        if _is_readable(self.new_text()):
            return
        proposed, self.edits = self.edits, {}
        for index, edits in proposed.items():
            self.edits[index] = edits
            if not _is_readable(self.new_text()):
                del self.edits[index]
                why = "the file would not be valid YAML with the new value in this place"
                self.left[index] = [(WrongValue([]), Remark(self.name, edits[0].line, why))]

    def _nodes(self, node: Node) -> Iterator[Node]:
        """Yield a node once for each use. A merged key that the case overrides is not a use."""
        yield node
        children: Iterable[Node] = node.value if isinstance(node, SequenceNode) else ()
        if isinstance(node, MappingNode):
            children = (x for pair in casefile.fields_of(self._loader, node).values() for x in pair)
        for child in children:
            yield from self._nodes(child)

    def _add(self, index: int, case: Node, wrong: WrongValue) -> None:
        node, names = case, []
        for wanted in ("output", *wrong.keys):
            pairs = casefile.fields_of(self._loader, node).values()
            found = {str(self._loader.construct_object(key)): (key, value) for key, value in pairs}
            if wanted not in found:
                why = "a plugin or a conftest has changed what the case expects"
                self._leave(index, wrong, node, why)
                return
            names.append(found[wanted][0].value)
            node = found[wanted][1]
        items = node.value if isinstance(node, SequenceNode) else [node] * len(wrong.new)
        changed = [item for item, new in zip(items, wrong.new, strict=False) if new]
        if why := wrong.why_left or self._why_fixed(changed):
            self._leave(index, wrong, node, f"{'.'.join(names[1:])}: {why}")
            return
        if isinstance(node, SequenceNode):
            pairs_to_edit = zip(node.value, wrong.new, strict=True)
            edits = [self._edit(item, [new]) for item, new in pairs_to_edit if new]
        else:
            edits = [self._edit(node, wrong.new)]
        self.edits.setdefault(index, []).extend(edits)
        _, title = casefile.fields_of(self._loader, case).get("name", (None, None))
        for old in (each.value for each in changed if isinstance(each, ScalarNode)):
            if isinstance(title, ScalarNode) and is_mentioned(old, title.value):
                text = f"the case's name holds the old value {old}: {title.value}"
                self._stale_names[index] = Remark(
                    self.name, casefile.line_in(self._text, title.start_mark), text
                )

    def _why_fixed(self, nodes: list[Node]) -> str:
        if any(self._uses[id(node)] > 1 for node in nodes):
            return "its value is shared through a YAML alias"
        is_a_block = any(getattr(node, "style", None) in ("|", ">") for node in nodes)
        return "its value is a block of text" if is_a_block else ""

    def _leave(self, index: int, wrong: WrongValue, node: Node, why: str) -> None:
        remark = Remark(self.name, casefile.line_in(self._text, node.start_mark), why)
        self.left.setdefault(index, []).append((wrong, remark))

    def _span(self, node: Node) -> tuple[int, int]:
        start, end = (
            self._line_starts[m.line] + m.column for m in (node.start_mark, node.end_mark)
        )
        before = _ANCHOR_OR_TAG.match(self._text, start, end)
        return before.end() if before else start, end

    def _edit(self, node: Node, new: Sequence[NewValue | None]) -> Edit:
        """Make the edit for one value. It becomes a list if the members of an entity now differ."""
        start, end = self._span(node)
        old = self._text[start:end]
        new = [each and with_decimals(each, self._decimals) for each in new]
        text = spell(new[0], old) if len(new) == 1 and new[0] else spell_list(new, old)
        was_an_expression = any(is_an_expression(each, old) for each in new if each)
        rest = casefile.LINE_END.split(self._text[end : end + 2000], maxsplit=1)[0]
        comment = next(filter(None, _QUOTED_OR_COMMENT.findall(rest)), "")
        remarks = [f"the value was written as {old}"] if was_an_expression else []
        remarks += [f"its comment may show the old working: {comment}"] if comment else []
        line = node.start_mark.line
        above = self._text[self._line_starts[max(line - 1, 0)] : self._line_starts[line]].strip()
        if above.startswith("#") and not remarks:
            remarks = [f"the comment above it may show the old working: {above}"]
        # A key with no value has nothing after its colon.
        gap = " " if start == end and self._text[start - 1] != " " else ""
        first = self._line_starts[line] + node.start_mark.column
        prefix = self._text[first:start]
        if _TAG.search(prefix) and not _is_readable(prefix + text):
            # A tag such as !!int does not suit the new value, which needs none.
            start, text = first, _TAG.sub("", prefix) + text
        return Edit(
            start,
            end,
            gap + text,
            casefile.line_in(self._text, node.end_mark),
            ", and ".join(remarks),
        )


def _is_readable(text: str) -> bool:
    try:
        yaml.load(text, Loader=casefile.Loader)
    except (yaml.YAMLError, ValueError, KeyError, AttributeError):
        return False
    return True


def _copy_owner(status: os.stat_result, path: Path) -> bool:
    """Give the file that owner and group, and return whether this user was allowed to."""
    try:
        os.chown(path, status.st_uid, status.st_gid)
    except PermissionError:
        return False
    return True


def _write_through(file: BinaryIO, content: bytes) -> None:
    file.seek(0)
    file.write(content)
    file.truncate()
    file.flush()
    os.fsync(file.fileno())


def _lines(text: str) -> list[str]:
    """Split the text into lines as git does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
