"""`--baseline` for the commands that give findings."""

from lowtide.results.events import KnownFindings
from lowtide.results.known import as_known
from lowtide.results.previous import read_previous_findings
from lowtide.steps.request import Request


def read_known_findings(request: Request) -> KnownFindings | None:
    """Call it before the folder is opened, because the baseline may be that very folder."""
    return as_known(read_previous_findings(request.baseline)) if request.baseline else None
