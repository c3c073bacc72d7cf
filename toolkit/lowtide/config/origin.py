"""Say how an installed distribution can be installed again, in another environment."""

import importlib.metadata
import json
from pathlib import Path

VERSION = "0.1.0"
PACKAGE = Path(__file__).parents[1]


def requirement_of(name: str) -> str:
    distribution = importlib.metadata.distribution(name)
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if not origin:
        return f"{name}=={distribution.version}"
    url = origin["url"]
    if control := origin.get("vcs_info"):
        url = f"{control['vcs']}+{url}@{control['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return f"{name} @ {url}"


def own_checkout() -> Path | None:
    """The repository that this code is running from, if it is not an installed copy."""
    toolkit = PACKAGE.resolve().parent
    is_checkout = toolkit.name == "toolkit" and (toolkit.parent / "pyproject.toml").is_file()
    return toolkit.parent if is_checkout else None


def own_requirement() -> str:
    """lowtide is not on an index, so its name alone would find nothing, or something else."""
    checkout = own_checkout()
    return f"lowtide @ {checkout.as_uri()}" if checkout else requirement_of("lowtide")
