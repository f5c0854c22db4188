"""Against a server on the loopback address and local folders only."""

import io
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from epic_kit.competition import fetch as fetching
from epic_kit.competition.fetch import fetch
from epic_kit.core.errors import EpicError
from epic_kit.core.files import STAGING, staging

NAME = "scenario_4_with_test.zip"
FILE = "fold_0/train/physiology/sub_1_vid_2.csv"
TEXT = "time,gsr\n" + "0,1.234\n" * 40_000


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, TEXT)
    return content.getvalue()


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def server(monkeypatch):
    """Serves `content`, after the `mishaps`: each a status, or "cut" for half a response."""
    monkeypatch.setattr(fetching, "RETRY_WAITS_S", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    state = SimpleNamespace(content=zipped(f"scenario_4/{FILE}"), mishaps=[], starts=[], ranges=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if state.ranges else 0
            state.starts.append(start)
            mishap = 404 if self.path != f"/release/{NAME}" else state.mishaps.pop(0) if state.mishaps else None
            if isinstance(mishap, int):
                self.send_error(mishap)
                return
            body = state.content[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if mishap else body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        state.url = f"http://127.0.0.1:{http.server_port}/release/"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        http.shutdown()


@pytest.fixture
def target(tmp_path):
    return tmp_path / "my data"


def test_the_command_fetches_once(server, target, epic):
    for _ in range(2):
        done = epic("fetch", "--data", target, "--scenario", "4", "--from", server.url)
    assert files(target) == {f"scenario_4/{FILE}": TEXT}
    assert server.starts == [0] and "already there" in done.stderr
    assert "Unknown scenario '5'" in epic("fetch", "--scenario", "4,5", "--from", server.url, status=1).stderr


@pytest.mark.parametrize("top", ["scenario_4/", "./data/v2/scenario_4/", "scenario_4/scenario_4/", "unnamed/", ""])
def test_the_scenario_is_found_wherever_a_local_zip_has_it(tmp_path, target, top):
    (tmp_path / NAME).write_bytes(zipped(top + FILE, f"__MACOSX/{top}{FILE}", f"{top}.DS_Store", "README"))
    assert fetch(target, [4], tmp_path) == [target / "scenario_4"]
    assert files(target) == {f"scenario_4/{FILE}": TEXT} and (tmp_path / NAME).exists()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_failed_download_is_tried_again_from_where_it_stopped(server, target, ranges):
    server.mishaps, server.ranges = [503, "cut"], ranges
    fetch(target, [4], server.url)
    assert files(target) == {f"scenario_4/{FILE}": TEXT}
    assert len(server.starts) == 3 and (server.starts[-1] > 0) == ranges


@pytest.mark.parametrize(("mishaps", "tries"), [([404], 1), ([500] * 3, 3), (["cut"] * 3, 3)])
def test_giving_up_leaves_nothing(server, target, mishaps, tries):
    server.mishaps, server.ranges = list(mishaps), False
    with pytest.raises(EpicError, match=f"Cannot download {server.url}{NAME}"):
        fetch(target, [4], server.url)
    assert len(server.starts) == tries and not list(target.iterdir())


def test_a_download_that_gets_further_is_not_given_up(server, target):
    server.mishaps = ["cut", 503] * 4
    fetch(target, [4], server.url)
    assert files(target) == {f"scenario_4/{FILE}": TEXT} and len(server.starts) == 9


def test_a_folder_without_recordings_is_filled_and_keeps_what_it_held(server, target):
    held = {"scenario_4/.DS_Store": "x", "scenario_4/notes.txt": "mine", "scenario_4/fold_0/Thumbs.db": "y"}
    for name, text in held.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text)
    fetch(target, [4], server.url)
    assert files(target) == held | {f"scenario_4/{FILE}": TEXT}


BAD_ZIPS = {
    "not a zip": b"<html>Sign in</html>",
    "CRC": b"0,9.234".join(zipped(f"scenario_4/{FILE}", "scenario_4/b.csv").rsplit(b"0,1.234", 1)),
    "no folder scenario_4": zipped(f"scenario_3/{FILE}"),
    "twice": zipped(f"a/scenario_4/{FILE}", f"b/scenario_4/{FILE}"),
    "points outside": zipped(f"scenario_4/{FILE}", "scenario_4/../../../outside.csv"),
}


@pytest.mark.parametrize("message", BAD_ZIPS)
def test_a_bad_archive_leaves_nothing_anywhere(server, target, message):
    server.content = BAD_ZIPS[message]
    with pytest.raises(EpicError, match=message):
        fetch(target, [4], server.url)
    assert list(target.parent.rglob("*")) == [target]


@pytest.mark.parametrize("remote", [True, False])
def test_free_space_is_checked_first(server, target, tmp_path, monkeypatch, remote):
    (tmp_path / NAME).write_bytes(server.content)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(EpicError, match="Not enough free space: " + (NAME if remote else "scenario_4 needs")):
        fetch(target, [4], server.url if remote else tmp_path)
    assert not list(target.iterdir())


def test_what_a_killed_fetch_left_is_cleared_but_a_running_one_is_respected(server, target):
    with staging(target), pytest.raises(EpicError, match="Another process"):
        fetch(target, [4], server.url)
    (target / STAGING / "scenario_4").mkdir(parents=True)
    (target / STAGING / "scenario_4/half.csv").write_text("time")
    fetch(target, [4], server.url)
    assert files(target) == {f"scenario_4/{FILE}": TEXT}
