"""One command at a time in a folder."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_for, write

from ldlage import UserError, console
from ldlage.errors import cancellation
from ldlage.io import lease, storage

SUCCESSOR = "of a command that found this one silent"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)


def take_over(folder):
    wait_for(lambda: (folder / ".lease").write_text(SUCCESSOR) and cancellation.get().reason, seconds=30)


def test_a_second_command_is_kept_out_and_nothing_is_left(tmp_path):
    with lease.hold(str(tmp_path)), pytest.raises(UserError, match="Another command is"), lease.hold(str(tmp_path)):
        pass
    assert not [*tmp_path.iterdir()]


def test_a_killed_commands_lease_and_half_written_files_go(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.3)
    write(tmp_path, {".lease": "of a killed command", f"shards/.{'a1' * 16}.partial": "", "shards/.mine.partial": ""})
    with lease.hold(str(tmp_path)):
        assert [path.name for path in (tmp_path / "shards").iterdir()] == [".mine.partial"]


@pytest.mark.parametrize("act", [lambda url: storage.write(url, b"late"), storage.remove])
def test_a_command_that_was_taken_over_changes_nothing_more_in_any_thread(tmp_path, act):
    def command():
        with lease.hold(str(tmp_path)):
            take_over(write(tmp_path, {"result": "the successor's"}))
            act(str(tmp_path / "result"))

    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(UserError, match="has taken over"):
            thread.submit(command).result()
        assert ((tmp_path / "result").read_text(), (tmp_path / ".lease").read_text()) == ("the successor's", SUCCESSOR)
        thread.submit(storage.write, str(tmp_path / "next"), b"The thread's next command is free.").result()


def test_it_stops_while_it_only_watches_its_workers(tmp_path):
    went_on = False
    with pytest.raises(UserError, match="has taken over"), lease.hold(str(tmp_path)), console.progress("") as show:
        take_over(tmp_path)
        with ThreadPoolExecutor(1) as callbacks:
            callbacks.submit(show, 0.5, "").result()
        went_on = True
    assert not went_on
