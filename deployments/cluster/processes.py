"""Ends what a private cluster left running."""

import os
from contextlib import suppress

import psutil


def end_session(leader: int) -> None:
    """End the other processes of the session that `leader` began.

    Ray's workers make process groups of their own and outlive their parents, but keep the session.
    """
    members = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if process.pid != os.getpid() and os.getsid(process.pid) == leader:
                process.terminate()  # lets vLLM free its shared memory
                members.append(process)
    for process in psutil.wait_procs(members, timeout=3)[1]:
        with suppress(psutil.Error):
            process.kill()
