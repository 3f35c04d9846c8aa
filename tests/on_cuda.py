"""Runs a script that was written for a CPU on CUDA, with its lines unchanged."""

# No torch function mode, which would stand between the script and each of its calls.
PRELUDE = """
import functools, warnings, torch
from torch.utils.data._utils import collate

with warnings.catch_warnings(action="ignore"):
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
torch.backends.mkldnn.is_available = lambda: False
from_numpy, numpy, randperm = torch.from_numpy, torch.Tensor.numpy, torch.randperm
collate_tensors = collate.default_collate_fn_map[torch.Tensor]

torch.from_numpy = lambda array: from_numpy(array).cuda()
torch.Tensor.numpy = lambda tensor, **named: numpy(tensor.cpu(), **named)
torch.randperm = lambda n, generator=None: randperm(
    n, generator=generator, device=generator and generator.device
)
collate.default_collate_fn_map[torch.Tensor] = lambda *x, **y: collate_tensors(*x, **y).cuda()
"""
# cuBLAS's 65 MiB would dwarf these small models, and make every saving a smaller share.
PRELUDE += "import os; os.environ['CUBLAS_WORKSPACE_CONFIG'] = ':16:8'\n"
