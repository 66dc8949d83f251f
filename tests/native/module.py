"""As much of torch.nn.Module as the core relies on, for Pythons that have no PyTorch."""


class Module:
    def __init__(self, **children):
        self._modules = children

    def _wrapped_call_impl(self, *arguments):
        return self.forward(*arguments)

    __call__ = _wrapped_call_impl
