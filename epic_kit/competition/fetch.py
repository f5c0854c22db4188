"""Downloading and unpacking the organisers' release."""

import re
import shutil
import time
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import requests

from epic_kit.competition.layout import PHYSIOLOGY, FoldId, is_clutter, parse_name
from epic_kit.core.errors import EpicError
from epic_kit.core.files import require_space, staging
from epic_kit.core.progress import log, progress

RELEASE = "https://github.com/Emognition/EPiC-2023-competition/releases/download/data-no-password"
RETRY_WAITS_S = (1, 2, 4, 8)
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
TIMEOUT_S = 30
CHUNK_BYTES = 1 << 14  # a cut loses the unfinished chunk


def fetch(
    data: Path | str, scenarios: int | Sequence[int] | None = None, source: str | Path | None = None
) -> list[Path]:
    """Put the scenarios into `data`, each whole or not at all, and return their folders.

    `source` is the URL or the folder of `scenario_<N>_with_test.zip`. A scenario that is there is not touched.
    """
    data, source = Path(data), str(source or RELEASE)
    remote = source.lower().startswith(("http://", "https://"))
    if not remote and not Path(source).is_dir():
        raise EpicError(f"{source} is neither a folder nor an http or https address.")
    numbers = [scenarios] if isinstance(scenarios, int) else scenarios or (1, 2, 3, 4)
    targets = [data / FoldId.parse(f"scenario_{number}").path for number in numbers]
    for target in targets:
        if any(parse_name(path.name) for path in target.glob(f"**/{PHYSIOLOGY}/*")):
            log.info("%s is already there.", target)
            continue
        name = f"{target.name}_with_test.zip"
        origin = f"{source.rstrip('/')}/{name}" if remote else str(Path(source, name))
        if not remote and not Path(origin).is_file():
            raise EpicError(f"{source} has no {name}.")
        with staging(target.resolve().parent) as scratch:
            if remote:
                _download(origin, scratch / name)
            try:
                _unpack(scratch / name if remote else Path(origin), scratch / target.name)
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, EpicError) as error:
                raise EpicError(f"Cannot unpack {origin}: {error}") from None
            _move_into_place(scratch / target.name, target.resolve())
        log.info("Unpacked %s.", target)
    return targets


def _move_into_place(unpacked: Path, target: Path) -> None:
    """Whatever lay in `target`, such as a note or a .DS_Store, is still there afterwards."""
    if target.exists():
        shutil.copytree(target, unpacked, symlinks=True, dirs_exist_ok=True)
        target.rename(unpacked.with_name("replaced"))
    unpacked.rename(target)


def _download(url: str, path: Path) -> None:
    """Try again for as long as the tries get further, and a few times when they do not."""
    waits_s, furthest = iter(RETRY_WAITS_S), 0
    while True:
        try:
            _download_once(url, path)
            return
        except requests.RequestException as error:
            if path.exists() and path.stat().st_size > furthest:
                waits_s, furthest = iter(RETRY_WAITS_S), path.stat().st_size
            wait_s = next(waits_s, None)
            transient = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
            status = error.response.status_code if error.response is not None else None
            if wait_s is None or not (isinstance(error, transient) or status in TRANSIENT_STATUSES):
                raise EpicError(
                    f"Cannot download {url}: {error}. With the zips downloaded another way, use --from FOLDER."
                ) from None
            log.warning("Downloading %s failed (%s); trying again in %g s.", path.name, status or "cut off", wait_s)
            time.sleep(wait_s)


def _download_once(url: str, path: Path) -> None:
    """Go on from where an earlier try stopped, if the server allows it."""
    have = path.stat().st_size if path.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_S) as response:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0))
        with path.open("ab" if response.status_code == requests.codes.partial_content else "wb") as file:
            require_space(path.parent, size, path.name)
            with progress(f"Downloading {path.name}", size) as advance:
                for chunk in response.iter_content(CHUNK_BYTES):
                    file.write(chunk)
                    advance(len(chunk))


def _members(archive: zipfile.ZipFile, scenario: str) -> dict[str, zipfile.ZipInfo]:
    """The scenario's files by their path inside it, at whatever depth the zip has its folder."""
    entries = []
    for entry in archive.infolist():
        parts = re.split(r"[/\\]+", entry.filename.removeprefix("./"))
        if ".." in parts or not parts[0] or any(PureWindowsPath(part).drive for part in parts):
            raise EpicError(f"its entry {entry.filename!r} points outside the data folder.")
        if parts[-1] and not any(map(is_clutter, parts)):
            entries.append(("/" + "/".join(parts), entry))
    if any(re.search(r"/scenario_[0-9]+/", name) for name, _ in entries):
        inside = re.compile(rf".*/{scenario}/(.+)")
    else:  # the scenario's folder has another name, or is the zip itself
        inside = re.compile(r".*?/((?:fold_[0-9]+/)?(?:train|test)/[^/]+/[^/]+)")
    members: dict[str, zipfile.ZipInfo] = {}
    for name, entry in entries:
        if (match := inside.fullmatch(name)) and members.setdefault(match[1], entry) is not entry:
            raise EpicError(f"it holds {scenario}/{match[1]} twice.")
    if not members:
        raise EpicError(f"it holds no folder {scenario}.")
    return members


def _unpack(path: Path, target: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = _members(archive, target.name)
        total = sum(entry.file_size for entry in members.values())
        require_space(target.parent, total, target.name)
        with progress(f"Unpacking {path.name}", total) as advance:
            for inside, entry in members.items():
                (file := target / inside).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as packed, file.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                advance(entry.file_size)
