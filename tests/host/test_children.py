"""A child whose output is read later is not taken for hung because of that."""

import sys
import threading
import time

import pytest

from envcheck.host.children import Child
from tests.support.processes import has_ended, is_gone

either_way = pytest.mark.parametrize("read_later", [False, True])


def start_python(code, read_later):
    return Child([sys.executable, "-ISu", "-c", code], read_later=read_later)


def wait_for_pid(path):
    deadline = time.monotonic() + 60
    while not (path.exists() and path.read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return int(path.read_text())


def make_pid_code(path):
    """Return a line of Python that writes its process's id to a file."""
    return f"import os; open({str(path)!r}, 'w').write(str(os.getpid()))"


@either_way
def test_more_output_than_a_pipe_holds_arrives_whole(read_later):
    with start_python("import sys; print('o' * 10**6, end=''); sys.exit('e' * 10**6)", read_later) as child:
        result = child.collect(time.monotonic() + 60)
    assert (result.outcome, result.status) == ("exited", 1)
    assert (result.stdout, result.stderr.strip()) == (b"o" * 10**6, b"e" * 10**6)


def test_an_answer_in_time_counts_when_it_is_collected_after_the_deadline(tmp_path):
    with start_python(f"print('answer'); {make_pid_code(tmp_path / 'pid')}", read_later=True) as child:
        assert is_gone(wait_for_pid(tmp_path / "pid"))
        result = child.collect_patiently(time.monotonic() - 1, patience=0)
    assert (result.outcome, result.stdout.strip()) == ("exited", b"answer")


def test_a_hung_child_gives_what_it_wrote_and_no_more_time_for_it(tmp_path):
    code = f"print('step'); {make_pid_code(tmp_path / 'pid')}; import time; time.sleep(600)"
    with start_python(code, read_later=True) as child:
        wait_for_pid(tmp_path / "pid")
        result = child.collect_patiently(time.monotonic() + 0.5, patience=600)
    assert (result.outcome, result.stdout.strip()) == ("timeout", b"step")


@either_way
def test_a_child_that_is_never_collected_is_ended(tmp_path, read_later):
    with start_python(f"{make_pid_code(tmp_path / 'pid')}; import time; time.sleep(600)", read_later):
        pid = wait_for_pid(tmp_path / "pid")
    assert has_ended(pid)


def test_a_child_that_waited_on_a_full_pipe_gets_time_to_finish(tmp_path):
    code = f"import sys, time; sys.stderr.write('e' * 5000); {make_pid_code(tmp_path / 'pid')}; "
    code += "sys.stderr.write('e' * 10**6); time.sleep(0.5); print('answer')"
    with start_python(code, read_later=True) as child:
        wait_for_pid(tmp_path / "pid")
        result = child.collect_patiently(time.monotonic() - 1, patience=60)
    assert (result.outcome, result.stdout.strip()) == ("exited", b"answer")


def test_a_finished_child_is_collected_without_a_thread(tmp_path, monkeypatch):
    with start_python(f"print('answer'); {make_pid_code(tmp_path / 'pid')}", read_later=True) as child:
        assert is_gone(wait_for_pid(tmp_path / "pid"))
        monkeypatch.setattr(threading.Thread, "start", None)
        result = child.collect(time.monotonic() + 60)
    assert (result.outcome, result.status, result.stdout.strip()) == ("exited", 0, b"answer")
