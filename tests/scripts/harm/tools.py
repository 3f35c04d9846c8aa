"""The script's own debugger, tracer and profilers, started at any step."""

import bdb
import cProfile
import pstats
import sys

import torch
from common import train


def tiny():
    return 1


class Debugger(bdb.Bdb):
    lines = 0

    def user_line(self, frame):
        self.lines += frame.f_code is tiny.__code__


def starts_at(start):
    counts, profile, debugger = [0], cProfile.Profile(), Debugger()

    def trace(frame, event, argument):
        counts[0] += frame.f_code is tiny.__code__

    def own_tracers(step, output):
        seen = sys.gettrace() is trace, sys.gettrace() is None, sys.getprofile() is None
        if step == start:
            sys.settrace(trace)
            profile.enable()
        tiny()
        if step == start + 3:
            profile.disable()
            sys.settrace(None)
            calls = [row[0] for key, row in pstats.Stats(profile).stats.items() if key[2] == "tiny"]
            debugger.runcall(tiny)
            return seen, counts[0], calls, debugger.lines
        return seen

    return own_tracers


def own_profiler(step, output):
    if step == 3:
        profiler.start()
    if step == 6:
        profiler.stop()
        return sorted((x.key, x.count) for x in profiler.key_averages())
    return None


profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
train(own_profiler)
for start in (2, 3, 4):
    train(starts_at(start))
