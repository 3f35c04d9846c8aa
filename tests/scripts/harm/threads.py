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
        os._exit(gc.isenabled() + 2 * (sys.getswitchinterval() == 0.002))
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


for each_step in (threads_and_settings, blocked_signal, forks):
    train(each_step)
print(finalized_in)
