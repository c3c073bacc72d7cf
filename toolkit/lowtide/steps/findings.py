"""`--baseline` for the commands that give findings."""

import msgspec

from lowtide.config.errors import InputError
from lowtide.plan.lint import Finding
from lowtide.results.events import KnownFindings
from lowtide.steps.request import Request


class _Results(msgspec.Struct):
    findings: list[Finding]


def read_known_findings(request: Request) -> KnownFindings | None:
    """Call it before the folder is opened, because the baseline may be that very folder."""
    if (folder := request.baseline) is None:
        return None
    file = folder if folder.is_file() else folder / "results.json"
    try:
        findings = msgspec.json.decode(file.read_bytes(), type=_Results).findings
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise InputError(f"cannot use {file} as earlier findings: {error}") from None
    return KnownFindings([each.name for each in findings if each.name])
