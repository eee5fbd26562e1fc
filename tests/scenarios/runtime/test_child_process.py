import os
import signal
import time

import psutil
import pytest
from processes import TIMEOUT_S, start_command, wait_for_rounds

from gen2emu.scenarios.runtime.child_process import ChildProcess

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it needs SIGSTOP")

CHILD_SOURCE = """
import os
from gen2emu.scenarios.runtime.child_process import read_launch_config, send_launch_response
read_launch_config(lambda: os._exit(0))
print("output of a plug-in")
send_launch_response(str(os.path.samestat(os.fstat(0), os.stat(os.devnull))))
"""


def test_read_launch_config_detaches_pipe_from_standard_input(tmp_path, monkeypatch):
    (tmp_path / "child.py").write_text(CHILD_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    child = ChildProcess("child")
    assert child.send_launch_config({}) == "True"
    child.terminate_process(graceful=True)


def test_run_survives_own_suspension_and_detects_stopped_tag_process(tmp_path):
    with start_command("run", "warehouse", "--set=rounds=100000", "--out", tmp_path) as process:
        wait_for_rounds(tmp_path)
        process.send_signal(signal.SIGSTOP)
        time.sleep(4)  # longer than a heartbeat's timeout
        line_count = (tmp_path / "results.jsonl").read_bytes().count(b"\n")
        process.send_signal(signal.SIGCONT)
        wait_for_rounds(tmp_path, line_count + 2)
        (tag_process,) = psutil.Process(process.pid).children()
        tag_process.suspend()
        _, error_text = process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == 3 and "lost the tag process" in error_text
    assert not tag_process.is_running()
