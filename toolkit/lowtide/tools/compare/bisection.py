"""Find the first release whose peak crosses a limit."""

from collections.abc import Callable, Sequence

from lowtide.core.config.errors import Exit, InputError
from lowtide.core.results.events import Conclusion


def between(releases: Sequence[str], good: str, bad: str) -> Sequence[str]:
    for version in (good, bad):
        if version not in releases:
            raise InputError(f"{version} is not a release that can be installed from the index")
    if releases.index(good) >= releases.index(bad):
        raise InputError(f"--bisect takes the older release first, and {good} is not before {bad}")
    return releases[releases.index(good) : releases.index(bad) + 1]


def bisect(releases: Sequence[str], crosses: Callable[[str], bool | None], peak: str) -> Conclusion:
    """Find the first release that crosses. One for which `crosses` gives None is stepped over."""
    for version, expected in ((releases[0], False), (releases[-1], True)):
        found = crosses(version)
        if found is not expected:
            what = {None: "could not be measured", True: f"crosses {peak} already"}
            text = f"Nothing to bisect: {version} {what.get(found, f'stays under {peak}')}."
            return Conclusion(Exit.USAGE, text)
    left = list(releases)
    while len(left) > 2:
        middle = len(left) // 2
        found = crosses(left[middle])
        if found is None:
            del left[middle]
        else:
            left = left[: middle + 1] if found else left[middle:]
    good, bad = left
    if skipped := releases[releases.index(good) + 1 : releases.index(bad)]:
        text = (
            f"The first release to cross {peak} is {bad}, or one of these, which could not be "
            f"measured: {', '.join(skipped)}."
        )
        return Conclusion(Exit.INCOMPLETE, text)
    return Conclusion(
        Exit.OK, f"The first release to cross {peak} is {bad}; {good} stays under.", bad
    )
