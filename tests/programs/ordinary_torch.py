"""Prints a digest of what each module in PyTorch's own test database computes, forward and backward, and of what it
does with bad input. The output is the same from run to run."""

import copy
import hashlib
import pickle
import warnings

import torch
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves

SAMPLES = 3


def digest(*values):
    tensors = [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
    return hashlib.sha256(repr([tensor.tolist() for tensor in tensors]).encode()).hexdigest()[:12]


def use(info, sample):
    module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
    args, kwargs = sample.forward_input.args, sample.forward_input.kwargs
    results = module(*args, **kwargs)
    tracked = [leaf for leaf in tree_leaves(results) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
    if tracked:
        sum(leaf.sum() for leaf in tracked).backward()
    copies = [twin(*args, **kwargs) for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)))]
    inputs = [leaf for leaf in (*tree_leaves(args), *module.parameters()) if isinstance(leaf, torch.Tensor)]
    return digest(results, copies, [leaf.grad for leaf in inputs if leaf.is_leaf]), sorted(vars(module))[-3:]


def outcome(call, *args):
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = call(*args)
        except Exception as error:
            result = f"{type(error).__name__}: {str(error)[:100]!r}"
    return result, [str(warning.message)[:60] for warning in warned]


for info in module_db:
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": True}
    torch.manual_seed(0)
    samples = info.module_inputs_func(info, **options)[:SAMPLES]
    bad = info.module_error_inputs_func(info, **options)[:SAMPLES] if info.module_error_inputs_func else []
    for sample in (*samples, *(error.module_error_input for error in bad)):
        print(info.name, *outcome(use, info, sample))
