"""Say how an installed distribution can be installed again, in another environment."""

import importlib.metadata
import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

VERSION = "0.3.0"
PACKAGE = Path(__file__).parents[2]


def requirement_of(name: str) -> str:
    if not (origin := _origin(name)):
        return f"{name}=={importlib.metadata.version(name)}"
    url = origin["url"]
    if control := origin.get("vcs_info"):
        url = f"{control['vcs']}+{url}@{control['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return f"{name} @ {url}"


def editable_checkout(name: str) -> Path | None:
    origin = _origin(name)
    is_editable = origin.get("dir_info", {}).get("editable")
    return Path(unquote(urlsplit(origin["url"]).path)) if is_editable else None


def _origin(name: str) -> Any:
    # An editable install leaves an egg-info in its checkout, which knows no origin.
    found = [d.read_text("direct_url.json") for d in importlib.metadata.distributions(name=name)]
    if not found:
        raise importlib.metadata.PackageNotFoundError(name)
    return json.loads(next(filter(None, found), "{}"))


def own_checkout() -> Path | None:
    """Return the repository that this code is running from, if it is not an installed copy."""
    toolkit = PACKAGE.resolve().parent
    is_checkout = toolkit.name == "toolkit" and (toolkit.parent / "pyproject.toml").is_file()
    return toolkit.parent if is_checkout else None


def own_requirement() -> str:
    """Return the requirement that installs this copy. lowtide's bare name is on no index."""
    checkout = own_checkout()
    return f"lowtide @ {checkout.as_uri()}" if checkout else requirement_of("lowtide")
