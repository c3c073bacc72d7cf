"""Tell the findings that a baseline lacks. No line number plays a part, because lines move."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lowtide.plan.findings import Finding
from lowtide.results.events import KnownFindings

_KNOWN_BY_NAME = ("depends-on-others", "fails-on-many")
_KNOWN_BY_DATE = ("never-run", "always-default", "never-read", "value-never-read", "edits-a-result")


def as_known(findings: Sequence[Finding]) -> KnownFindings:
    names = [each.name for each in findings if each.name and each.rule in _KNOWN_BY_NAME]
    # A formula that is run at last is better tested than it was, even if it only gives its default.
    better = [("always-default", *_key(x)[1:]) for x in findings if x.rule == "never-run"]
    keys = [_key(each) for each in findings if each.rule not in _KNOWN_BY_NAME]
    return KnownFindings(names, [*keys, *better])


def new_among(findings: Sequence[Finding], known: KnownFindings) -> Iterator[Finding]:
    """Yield the new findings. Cases can share a name, so a known one stands for only one."""
    names, left = set(known.names), Counter(known.keys)
    for each in findings:
        # A parameter that no case read is now read, if only at an earlier date.
        if each.rule == "value-never-read" and ("never-read", each.name or "", "") in left:
            continue
        left[key := _key(each)] -= 1
        if left[key] < 0 and not (each.rule in _KNOWN_BY_NAME and each.name in names):
            yield each


def _key(finding: Finding) -> tuple[str, ...]:
    where = [finding.since] if finding.rule in _KNOWN_BY_DATE else [finding.path, finding.case]
    return finding.rule, finding.name or "", *where
