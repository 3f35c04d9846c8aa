"""What a script can see of its threads, timers and signals while its stack is being sampled."""

import gc
import os
import signal
import sys
import threading
import time

from common import train

finalized_in = set()


class Cyclic:
    def __init__(self):
        self.own = self

    def __del__(self):
        finalized_in.add(threading.get_ident() == threading.main_thread().ident)


def busy_for(seconds):
    """Long enough for samples to fall in the middle of Python code."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        yield


def collector_settings(step, output):
    seen = set()
    for _ in busy_for(0.03):
        Cyclic()
        seen.add((gc.isenabled(), gc.get_threshold(), sys.getswitchinterval()))
    return sorted(seen)


class Local:
    alive = 0

    def __init__(self):
        Local.alive += 1

    def __del__(self):
        Local.alive -= 1


def with_a_local():
    local = Local()
    for _ in range(50):
        pass
    return local.alive


def variables_end_with_their_function(step, output):
    return max(with_a_local() for _ in busy_for(0.03))


def threads_and_settings(step, output):
    if step == 7:
        sys.setswitchinterval(0.002)
    for _ in range(5000):
        Cyclic()
    timers = [signal.getitimer(x) for x in (signal.ITIMER_REAL, signal.ITIMER_PROF)]
    return threading.active_count(), sys.getswitchinterval(), gc.isenabled(), timers


def blocked_signal(step, output):
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
    time.sleep(0.005)
    return signal.sigwait({signal.SIGUSR1})


def forks(step, output):
    if (pid := os.fork()) == 0:
        collects = gc.isenabled() and gc.get_threshold()[0] == 600
        os._exit(collects + 2 * (sys.getswitchinterval() == 0.002))
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


gc.set_threshold(600)
for each_step in (
    collector_settings,
    variables_end_with_their_function,
    threads_and_settings,
    blocked_signal,
    forks,
):
    train(each_step)
print(finalized_in)
