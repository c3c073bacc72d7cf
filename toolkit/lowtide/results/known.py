"""Tell the findings that a baseline lacks. No line number plays a part, because lines move."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lowtide.plan.findings import Finding
from lowtide.results.events import KnownFindings

_OF_VECTORS = ("depends-on-others", "fails-on-many")
_OF_UNTESTED = ("never-run", "always-default", "never-read")


def as_known(findings: Sequence[Finding]) -> KnownFindings:
    names = [each.name for each in findings if each.name and each.rule in _OF_VECTORS]
    # A formula that is run at last is better tested than it was, even if it only gives its default.
    better = [("always-default", *_key(x)[1:]) for x in findings if x.rule == "never-run"]
    return KnownFindings(
        names, [*(_key(x) for x in findings if x.rule not in _OF_VECTORS), *better]
    )


def new_among(findings: Sequence[Finding], known: KnownFindings) -> Iterator[Finding]:
    """Cases can share a name, so each known finding stands for only one of today's."""
    names, left = set(known.names), Counter(known.keys)
    for each in findings:
        left[key := _key(each)] -= 1
        if left[key] < 0 and not (each.rule in _OF_VECTORS and each.name in names):
            yield each


def _key(finding: Finding) -> tuple[str, ...]:
    where = [finding.since] if finding.rule in _OF_UNTESTED else [finding.path, finding.case]
    return finding.rule, finding.name or "", *where
