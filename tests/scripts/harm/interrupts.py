"""Signals that raise at any moment, and a thread that shares the loop's variables."""

import signal
import sys
import threading

import torch
from common import digest, mlp


def with_alarms():
    raised = caught = 0
    kinds = (TimeoutError, RuntimeError, ValueError, AttributeError, IndexError, RecursionError)

    def on_alarm(number, frame):
        nonlocal raised
        outer = frame
        while outer and outer.f_code is not step.__code__:
            outer = outer.f_back
        # torch has `except` clauses of its own, so only the script's and the probes' lines count.
        if outer and "site-packages" not in frame.f_code.co_filename:
            raised += 1
            raise kinds[raised % len(kinds)]("alarm")

    def step():
        kept.append(model(torch.randn(64, 16)).detach())

    model, kept = mlp(), []
    signal.signal(signal.SIGALRM, on_alarm)
    for number in range(400):
        signal.setitimer(signal.ITIMER_REAL, 1e-5 + number % 40 * 5e-5)
        try:
            step()
        except kinds as error:
            caught += error.args == ("alarm",)
    signal.setitimer(signal.ITIMER_REAL, 0)
    print("alarms lost:", raised - caught)


def with_a_thread():
    torch.manual_seed(0)
    model, kept, beats, sent, done = mlp(), [], 0, [], threading.Event()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def beat():
        nonlocal beats
        own = 0
        while not done.wait(1e-5):
            beats += 1
            own += 1
        sent.append(own)

    thread = threading.Thread(target=beat)
    thread.start()
    for _ in range(20):
        output = model(torch.randn(64, 16))
        for row in output.detach():
            row.sum()
        output.mean().backward()
        optimizer.step()
        kept.append(output.detach())
    done.set()
    thread.join()
    print("updates lost:", sent[0] - beats, digest(model))


sys.setswitchinterval(1e-5)
with_a_thread()
with_alarms()
