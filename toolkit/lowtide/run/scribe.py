"""Turn what workers say into the journal's events. No message is stored as it came."""

from lowtide.config.errors import Exit
from lowtide.protocol import messages
from lowtide.results import events
from lowtide.results.events import Event


def end_of(
    case: str, worker: int, result: messages.Result, changed: messages.ChangedShared | None
) -> events.End:
    counts = result.counts
    return events.End(
        case,
        result.outcome,
        worker,
        message=result.message,
        output=result.output,
        cause=result.cause and events.Cause(*result.cause),
        attempts=result.attempts,
        seconds=result.seconds,
        cpu_seconds=result.cpu_seconds,
        peak_bytes=result.peak_bytes,
        added_bytes=result.added_bytes,
        growth_bytes=result.growth_bytes,
        counters=counts._asdict() if counts and any(counts) else None,
        changed_shared=changed.things if changed else [],
        only_aliases=bool(changed and changed.only_aliases),
    )


def event_for(worker: int, message: messages.Message) -> Event:
    """For a message that has no bearing on what runs next."""
    match message:
        case messages.Built():
            return events.Build(worker, message.what, message.bytes, message.seconds)
        case messages.Collecting():
            return events.Phase("collecting")
        case messages.Notice():
            return events.Note(message.text)
        case messages.Objection():
            return events.Problem(
                Exit.FAILED, f"a plugin or conftest stopped pytest: {message.text}"
            )
        case messages.LeakReport():
            checks = [events.Check(*check) for check in message.checks]
            return events.Leaks(checks, [events.Leak(*each) for each in message.survivors])
        case messages.ProfileReport():
            variables = [events.Variable(**cost._asdict()) for cost in message.costs]
            return events.Profile(variables, [(*stack,) for stack in message.stacks])
        case messages.Dependencies():
            return events.Dependencies(
                worker, message.case, message.links, message.known, message.names, message.numbers
            )
    raise TypeError(f"no event stands for {type(message).__name__}")
