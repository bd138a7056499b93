import inspect

import pytest
import torch

from trtwave.compiler.live.calls import Binder, Call

X = torch.zeros(1)
METHODS = [lambda x, /, g=None, *, scale=2: None, lambda x, g=None, *more, **options: None]


@pytest.mark.parametrize("signature", [inspect.signature(each) for each in METHODS])
def test_a_pattern_of_arguments_binds_the_second_time_as_it_did_the_first(signature):
    bind = Binder(signature)
    for args, kwargs in 2 * [((X,), {}), ((X, [X]), {}), ((X,), {"scale": 3, "g": X}), ((X, 1), {"scale": X})]:
        found, wanted = bind(args, kwargs), Call.of(signature, *args, **kwargs)
        assert list(found.arguments.items()) == list(wanted.arguments.items())
        assert found.tensors == wanted.tensors
        with pytest.raises(TypeError):
            bind((X, X), {"g": X})
