"""Objects that notice being looked at, values that must die on time, and deep recursion."""

import gc
import os
import random
import sys
import traceback
import warnings
import weakref
from collections import deque

import torch
from common import train
from torch import nn

touched = []


def noting(name):
    def method(*_):
        touched.append(name)
        raise AssertionError(name)

    return method


SPECIAL = "getattribute getattr eq hash len iter reversed getitem contains bool repr sizeof dir"
METHODS = {f"__{name}__": noting(name) for name in SPECIAL.split()}
METHODS |= {name: property(noting(name)) for name in ("__class__", "maxlen", "nbytes", "base")}
METHODS |= {name: noting(name) for name in ("items", "values", "get")}
Meta = type("Meta", (type,), {key: METHODS[key] for key in ("__getattribute__", "__eq__", "__hash__")})
WITH_DICT = {**METHODS, "__dict__": property(noting("dict"))}
KINDS = [Meta("Odd", (base,), WITH_DICT) for base in (object, list, dict, tuple, deque, set, str, int)]
odd = []


def odd_objects(step, output):
    for kind in KINDS:
        value = kind()
        object.__setattr__(value, "held", output.detach())
        odd.append(value)
    return touched[:]


def lifetimes(step, output):
    mine, scratch = locals(), torch.ones(3)
    alive = weakref.ref(scratch)
    spare(torch.ones(1))
    del scratch
    return alive() is None, sorted(mine), gc.isenabled(), len(os.listdir("/dev/fd"))


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))

    def forward(self, depth):
        try:
            return self(depth + 1)
        except RecursionError:
            return depth


class Complains(nn.Linear):
    def forward(self, x):
        warnings.warn("mind this", stacklevel=4)
        raise ValueError


def depths(step, output):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            complains(output)
        except ValueError:
            names_us = "capture" in traceback.format_exc()
    return deep(0), caught[0].lineno, names_us


random.seed(0)
spare, deep, complains = nn.Linear(1, 1), Deep(), Complains(1, 1)
for each_step in (odd_objects, lifetimes, depths):
    train(each_step)
# Some versions of torch add a folder with a random name.
own_path = [x for x in sys.path if not os.path.basename(x).startswith("tmp")]
print(sys.argv[1:], own_path, __file__, len(traceback.extract_stack()), random.random())
sys.exit(5)
