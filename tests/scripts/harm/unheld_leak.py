"""A leak that no variable holds, so that allocations are logged while the script does its own.

Its arguments are what it does, and the step from which it does that.
"""

import cProfile
import ctypes
import os
import pstats
import signal
import sys
import threading
import time

import torch
from common import digest, mlp


def tiny():
    return 1


def profiles(step):
    if step == 0:
        profile.enable()
    tiny()
    if step == 12:
        profile.disable()
        return [row[0] for key, row in pstats.Stats(profile).stats.items() if key[2] == "tiny"]
    return None


def sets_a_profile_function(step):
    def count(frame, event, argument):
        calls.extend([event] * (frame.f_code is tiny.__code__))

    if step in (0, 12):
        sys.setprofile(None if step else count)
    tiny()
    return len(calls), sys.getprofile() is None


def profiles_to_the_end(step):
    if step == 0:
        sys.setprofile(lambda *_: None)
    return sys.getprofile() is None


def threads(step):
    def work():
        calls.append((threading.current_thread().name, sys.getprofile(), threading.getprofile()))

    thread = threading.Thread(target=work, name=f"own {step}")
    thread.start()
    thread.join()
    return calls[-1], threading.active_count()


def forks(step):
    if step % 3:
        return None
    if not (pid := os.fork()):
        os._exit(len(bytearray(7)))
    return os.waitpid(pid, 0)[1]


def interrupts(step):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        time.sleep(5)
    except KeyboardInterrupt:
        return "interrupted"


profile, calls, said = cProfile.Profile(), [], []
action, start = globals()[sys.argv[1]], int(sys.argv[2])
model = mlp()
optimizer = torch.optim.Adam(model.parameters())
for step in range(60):
    if start <= step <= start + 12:
        said.append(action(step - start))
    model(torch.randn(64, 16)).square().mean().backward()
    optimizer.step()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytearray(2_000_000)))
print(said, digest(model), sys.getprofile() is None)
