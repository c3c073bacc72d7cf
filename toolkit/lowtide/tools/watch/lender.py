"""Answer the commands that ask for a loaded country."""

import contextlib
import fcntl
import os
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from lowtide.core.config.errors import InputError
from lowtide.core.config.text import some_of
from lowtide.core.protocol import lending
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Message
from lowtide.tools.watch.kept_country import KeptCountry
from lowtide.tools.watch.watched_files import WatchedFiles

_HEARTBEAT_SECONDS = 0.5
# Room for today's country, for another revision's, and for a command's own workers.
_COUNTRIES_IN_THE_BUDGET = 3


@dataclass(eq=False)
class _Command:
    channel: Channel
    asked: lending.Ask | None = None
    country: KeptCountry | None = None
    is_waiting: bool = False
    loads: int = 0
    """How many times it has found the country out of date."""
    has_the_folder: bool = False
    on_their_way: ExitStack = field(default_factory=ExitStack)
    """Closes the sockets that were sent to it."""


class Lender:
    """Lends today's country to commands and, while there is room, that of one other revision."""

    def __init__(
        self, scratch: Path, resources: ExitStack, on_request: Callable[[lending.Ask], None]
    ) -> None:
        """Start to listen. `on_request` is told of each command that asks for a country."""
        self._scratch, self._on_request = scratch, on_request
        self._listener = _listen(resources)
        self._commands: list[_Command] = []
        self._heartbeat_due = 0.0
        self._old: KeptCountry | None = None
        self._old_commit = ""
        self.memory = 0
        self.country: KeptCountry
        resources.callback(self._drop_the_old_side)

    @property
    def sockets(self) -> list[socket.socket]:
        keepers = (each.channel for each in (self.country, self._old) if each)
        channels = [*(each.channel for each in self._commands), *keepers]
        return [self._listener, *(each.socket for each in channels if each and not each.closed)]

    @property
    def memory_on_the_side(self) -> int:
        """Return what is held besides today's country: its checkpoint, and the old side."""
        return self.country.size_of_the_checkpoint + (self.country.size if self._old else 0)

    @property
    def is_in_use(self) -> bool:
        """Check whether some command has a country, or waits for one."""
        return not all(each.channel.has_hung_up() for each in self._commands if each.country)

    def serve(self) -> None:
        """Do what can be done at once, and never wait for a command or for a load."""
        try:
            end, _ = self._listener.accept()
        except BlockingIOError:
            pass
        else:
            end.setblocking(True)
            self._commands.append(_Command(Channel(end)))
        for command in self._commands:
            for message in _messages_of(command.channel):
                self._answer(command, message)
        for command in [each for each in self._commands if each.channel.closed]:
            self._commands.remove(command)
            command.channel.close()
            command.on_their_way.close()
        self.country.poll(self.memory - (self.country.size if self._old else 0))
        if self._old:
            self._old.poll(self.memory - self.country.size)
        is_due = time.monotonic() >= self._heartbeat_due
        if is_due:
            self._heartbeat_due = time.monotonic() + _HEARTBEAT_SECONDS
        for command in self._commands:
            if not (command.is_waiting and command.country):
                continue
            if not command.country.is_loading:
                self._grant(command, command.country)
            elif is_due:
                command.channel.send(lending.StillLoading())

    def _answer(self, command: _Command, message: Message) -> None:
        match message:
            case lending.Ask():
                self._on_request(message)
                self._ask(command, message)
            case lending.AskForFolder():
                self._offer_a_folder(command, message.commit)
            case lending.Borrow():
                self._lend(command, message)
            case lending.Received():
                command.on_their_way.close()

    def _lend(self, command: _Command, request: lending.Borrow) -> None:
        ends = command.channel.descriptors.popleft(), command.channel.descriptors.popleft()
        country, asked = command.country, command.asked
        if country and asked and (lent := country.lend(request, asked.folder, *ends)):
            command.channel.send(*lent)
            command.on_their_way.callback(os.close, lent[1])
        else:
            command.channel.send(lending.Declined())
        for descriptor in ends:
            os.close(descriptor)

    def _ask(self, command: _Command, request: lending.Ask) -> None:
        country = self._old_side_for(request) if request.job.checkout else self.country
        if country is None:
            command.channel.send(lending.Declined())
        elif country.job.setup.fork and not request.job.setup.fork:
            command.channel.send(lending.Declined("it forks, and this command has --no-fork"))
        else:
            command.asked, command.country, command.is_waiting = request, country, True
            command.channel.send(lending.StillLoading())
            self._grant(command, country)

    def _grant(self, command: _Command, country: KeptCountry) -> None:
        """Compare the files with the country for this command, and answer if it is ready."""
        assert command.asked
        answer: Message
        country.look()
        country.update()
        if differences := country.differences(command.asked):
            answer = lending.Declined(f"they differ in {some_of(differences)}")
        elif country.is_ready:
            answer = lending.Granted(country.job.setup.hash_seed)
        elif country.error:
            answer = lending.Declined(country.error)
        elif command.loads < 2:
            command.loads += 1
            return
        else:
            answer = lending.Declined("files keep changing while it loads")
        command.is_waiting = False
        command.country = country if isinstance(answer, lending.Granted) else None
        command.channel.send(answer)

    def _offer_a_folder(self, command: _Command, commit: str) -> None:
        is_taken = any(each.has_the_folder for each in self._commands)
        has_room = 0 < self.country.size * _COUNTRIES_IN_THE_BUDGET <= self.memory
        if is_taken or not (has_room and self.country.can_fork):
            command.channel.send(lending.Declined())
            return
        folder = self._scratch / "revision"
        if commit != self._old_commit:
            self._drop_the_old_side()
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            self._old_commit = commit
        command.has_the_folder = True
        command.channel.send(lending.Granted(folder=str(folder)))

    def _old_side_for(self, request: lending.Ask) -> KeptCountry | None:
        job, today = request.job, self.country
        if not (job.checkout and Path(job.checkout.folder).is_relative_to(self._scratch)):
            return None
        if self._old is None:
            seed = today.job.setup.hash_seed
            job = replace(job, setup=job.setup.changed(hash_seed=seed))
            files = WatchedFiles(job.batch.folder, job.packages, (), today.files.ignore)
            self._old = KeptCountry(replace(request, job=job), files, self._scratch / "old.log")
            self._old.wants_a_checkpoint = False
        return self._old

    def _drop_the_old_side(self) -> None:
        if self._old:
            self._old.stop()
            self._old = None


def _messages_of(channel: Channel) -> list[Message]:
    try:
        return channel.drain()
    except (ValueError, KeyError, StopIteration):
        # It is of another release of lowtide, and will load for itself.
        channel.close()
        return []


def _listen(resources: ExitStack) -> socket.socket:
    if (folder := lending.socket_folder()) is None:
        raise InputError("the temporary folder has no private place for a socket: check TMPDIR")
    path = folder / lending.socket_name(Path.cwd())
    # The system releases the lock however its owner ends, so a socket without one is dead.
    lock = resources.enter_context(path.with_suffix(".lock").open("w"))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError("another `lowtide watch` is running in this folder") from None
    path.unlink(missing_ok=True)
    listener = resources.enter_context(socket.socket(socket.AF_UNIX))
    with contextlib.chdir(folder):
        listener.bind(path.name)
    resources.callback(path.unlink, missing_ok=True)
    listener.listen()
    listener.setblocking(False)
    return listener
