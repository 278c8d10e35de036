"""Runs a convolution and the batch norm, residual and activation after it as one kernel."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

import tilewave

from ._functional import follow_weight, make_geometry
from ._library import autocast, is_eager, is_plain
from ._products import conv_precision
from ._tracing import UnprovenError, Watch, argument_count, trace

CONVS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_NORMS: dict[object, type] = {nn.BatchNorm1d: nn.Conv1d, nn.BatchNorm2d: nn.Conv2d, nn.BatchNorm3d: nn.Conv3d}
_ADDITIONS = (operator.add, torch.add, "add")
_IN_PLACE_ADDITIONS = (operator.iadd, "add_")


def _gelu(approximate: str = "none") -> str:
    return "gelu({})" if approximate == "none" else "gelu_tanh({})"


def _leaky_relu(negative_slope: float = 0.01, inplace: bool = False) -> str:
    return f"leaky_relu({{}}, {float(negative_slope)!r})"


# An epilogue around "{}", from a module or from the other arguments of a function or method.
_ACTIVATIONS: dict[object, Callable[..., str]] = {
    **dict.fromkeys((nn.ReLU, F.relu, torch.relu, torch.relu_, "relu", "relu_"), lambda *_, **__: "relu({})"),
    **dict.fromkeys((nn.ReLU6, F.relu6), lambda *_, **__: "clamp({}, 0, 6)"),
    **dict.fromkeys((nn.SiLU, F.silu), lambda *_, **__: "silu({})"),
    **dict.fromkeys((nn.Sigmoid, torch.sigmoid, "sigmoid"), lambda *_: "sigmoid({})"),
    **dict.fromkeys((nn.Tanh, torch.tanh, "tanh"), lambda *_: "tanh({})"),
    nn.GELU: lambda module: _gelu(module.approximate),
    nn.LeakyReLU: lambda module: _leaky_relu(module.negative_slope),
    F.gelu: _gelu,
    F.leaky_relu: _leaky_relu,
}


def _is_customised(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def is_fusable(module: nn.Module) -> bool:
    """Whether the module is a switched convolution that does nothing else."""
    is_switched = isinstance(module, CONVS) and "_conv_forward" in vars(module) and module.padding_mode == "zeros"
    return is_switched and type(module).forward in [kind.forward for kind in CONVS] and not _is_customised(module)


def _is_leaf(module: nn.Module) -> bool:
    leads_to_conv = any(is_fusable(inner) for inner in module.modules() if inner is not module)
    is_transparent = type(module) in (nn.Identity, nn.Sequential) or leads_to_conv
    return _is_customised(module) or not is_transparent


class Chain(NamedTuple):
    """Consecutive nodes, each the only user of the one before. So nothing can see or alter the values in between."""

    nodes: list[fx.Node]
    conv: Any
    norm: Any
    epilogue: str
    residual: fx.Node | None
    steps: list[str]  # for the report


def _residual_of(node: fx.Node, value: fx.Node, earlier: Sequence[Chain]) -> fx.Node | None:
    if node.op == "call_module" or node.kwargs or len(node.args) != 2 or len(node.all_input_nodes) != 2:
        return None
    left, right = node.all_input_nodes
    # A fused addition writes a new tensor, so one in place must be into a tensor that nothing else can see.
    is_left_private = left is value or (len(left.users) == 1 and any(left is chain.nodes[-1] for chain in earlier))
    if node.target in _ADDITIONS or (node.target in _IN_PLACE_ADDITIONS and is_left_private):
        return right if left is value else left
    return None


def _find_chain(node: fx.Node, module_of: Callable[[fx.Node], Any], earlier: Sequence[Chain]) -> Chain | None:
    conv = module_of(node)
    if conv is None or not is_fusable(conv) or len(node.args) != 1 or node.kwargs:
        return None
    chain = Chain([node], conv, None, "acc" if conv.bias is None else "acc + bias", None, [])
    while list(node.users) == [node.next]:
        value, node = node, node.next
        module = module_of(node)
        is_unary = node.all_input_nodes == [value] and node.args[:1] == (value,)
        kind = node.target if module is None else None if _is_customised(module) else type(module)
        if isinstance(conv, _NORMS.get(kind, ())) and module.running_var is not None and not chain.steps:
            chain = chain._replace(norm=module, epilogue="acc * scale + bias", steps=["batch norm"])
        elif kind in _ACTIVATIONS and is_unary and "out" not in node.kwargs:
            form = _ACTIVATIONS[kind](module) if module else _ACTIVATIONS[kind](*node.args[1:], **node.kwargs)
            chain = chain._replace(epilogue=form.format(chain.epilogue), steps=[*chain.steps, form.partition("(")[0]])
        elif chain.residual is None and (residual := _residual_of(node, value, earlier)):
            chain = chain._replace(epilogue=f"{chain.epilogue} + residual", residual=residual)
            chain.steps.append("residual")
        else:
            break
        chain.nodes.append(node)
    return chain if chain.steps else None


class _FoldedNorms:
    """The scale and bias that stand for each batch norm, in a few kernels for all of them.

    They are recomputed on every eager call, as nothing tells of a write through `.data`. A CUDA graph reads the latest.
    """

    def __init__(self, chains: Sequence[Chain]) -> None:
        self.pairs = [(chain.conv, chain.norm) for chain in chains if chain.norm]
        self.sizes = [conv.out_channels for conv, _ in self.pairs]
        self.table = torch.empty(0)  # rows: scale, bias, epsilon, ones, zeros
        self.operands: dict[tuple[nn.Module, nn.Module], dict[str, Tensor]] = {}

    def _allocate(self, model: Tensor, dtype: torch.dtype) -> None:
        with torch.inference_mode(False):
            table = torch.zeros(5, sum(self.sizes), dtype=dtype, device=model.device)
        table[3] = 1
        self.constants = []
        for (conv, norm), part in zip(self.pairs, table.split(self.sizes, 1), strict=True):
            part[2] = norm.eps
            self.operands[conv, norm] = {"scale": part[0], "bias": part[1]}
            self.constants.append((part[3], part[4]))
        self.table = table

    def refresh(self) -> None:
        if not self.pairs:
            return
        model = self.pairs[0][1].running_var
        dtype = torch.promote_types(model.dtype, torch.float32)
        if not self.operands or (self.table.device, self.table.dtype) != (model.device, dtype):
            self._allocate(model, dtype)
        elif model.is_cuda and torch.cuda.is_current_stream_capturing():
            return
        rows = [
            (norm.running_mean, norm.running_var, _or(norm.weight, ones), _or(norm.bias, zeros), _or(conv.bias, zeros))
            for (conv, norm), (ones, zeros) in zip(self.pairs, self.constants, strict=True)
        ]
        mean, variance, weight, bias, conv_bias = (torch.cat(column).to(dtype) for column in zip(*rows, strict=True))
        scale = torch.mul(weight, (variance + self.table[2]).rsqrt(), out=self.table[0])
        torch.addcmul(bias, conv_bias - mean, scale, out=self.table[1])


def _or(tensor: Tensor | None, default: Tensor) -> Tensor:
    return default if tensor is None else tensor


@dataclasses.dataclass(eq=False)
class _FusedConv:
    chain: Chain
    norms: _FoldedNorms
    unfused: Callable[..., Tensor]

    def _fits(self, residual: Any, x: Tensor, w: Tensor) -> bool:
        """An addition that broadcasts the result or promotes its type is no epilogue."""
        conv = self.chain.conv
        size = make_geometry(x, w, conv.stride, conv.padding, conv.dilation, 1).output_size(x.shape[2:], w.shape[2:])
        wanted = (x.shape[0], conv.out_channels, *size), x.dtype, x.device
        return type(residual) is Tensor and (residual.shape, residual.dtype, residual.device) == wanted

    def __call__(self, input: Tensor, *residual: Any) -> Tensor:
        conv, norm = self.chain.conv, self.chain.norm
        x, w = input, conv.weight
        if torch._C._is_any_autocast_enabled():
            x, w = autocast(x), autocast(w)
        is_ordinary = is_plain(x) and is_plain(w) and x.ndim == w.ndim and not x.is_meta
        if not is_ordinary or (residual and not self._fits(residual[0], x, w)):
            return self.unfused(input, *residual)
        operands = self.norms.operands[conv, norm] if norm else {} if conv.bias is None else {"bias": conv.bias}
        return tilewave.conv(
            follow_weight(x, w),
            w,
            stride=conv.stride,
            padding=conv.padding,
            dilation=conv.dilation,
            groups=conv.groups,
            epilogue=self.chain.epilogue,
            operands=operands | {"residual": residual[0]} if residual else operands,
            precision=conv_precision(x),
        )


def _compile(graph: fx.Graph, scope: object) -> Callable[..., Any]:
    """Unlike a GraphModule, this reads the model's own tensors and modules each time, so they may be replaced."""
    code = graph.python_code("self")
    exec(code.src, code.globals)
    function: Callable[..., Any] = code.globals["forward"].__get__(scope)
    return function


def _extract(chain: Chain, inputs: Sequence[Any]) -> fx.Graph:
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input_{index}") for index, node in enumerate(inputs)}
    for node in chain.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[chain.nodes[-1]])
    return graph


class _Program:
    """A module's traced forward, with each chain as one call. Its attributes are what the graph's paths start from."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.argument_count = module, argument_count(module)
        graph, self.watched = trace(module, _is_leaf)

        def module_of(node: fx.Node) -> nn.Module | None:
            return module.get_submodule(str(node.target).partition(".")[2]) if node.op == "call_module" else None

        self.chains: list[Chain] = []
        for node in graph.nodes:
            self.chains += filter(None, [_find_chain(node, module_of, self.chains)])
        self.watched += [inner for chain in self.chains for inner in map(module_of, chain.nodes) if inner is not None]
        self.norms = _FoldedNorms(self.chains)
        for index, chain in reversed(list(enumerate(self.chains))):  # so that no chain's inputs are gone before it is
            inputs = (chain.nodes[0].args[0], *filter(None, [chain.residual]))
            setattr(self, f"chain_{index}", _FusedConv(chain, self.norms, _compile(_extract(chain, inputs), self)))
            with graph.inserting_after(chain.nodes[-1]):
                chain.nodes[-1].replace_all_uses_with(graph.call_module(f"chain_{index}", inputs))
            for node in reversed(chain.nodes):
                graph.erase_node(node)
        self.run = _compile(graph, self)


class FusedForward:
    """Stands in for a module's forward, and defers to that unless all is as it was when the module was traced."""

    def __init__(self, module: nn.Module) -> None:
        functools.update_wrapper(self, type(module).forward.__get__(module), updated=())  # tools read its signature
        self.__code__ = type(module).forward.__code__
        self.module = module
        self.fused: tuple[_Program, Watch] | None = None
        self.is_traced = False

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedForward, (self.module,)  # a copy traces itself on its first call

    def install(self) -> list[Chain]:
        """Traces the module as in eval mode, and becomes its forward if anything fuses. May raise UnprovenError."""
        self.is_traced = True
        modes = {module: module.training for module in self.module.modules()}
        try:
            for module in modes:
                module.training = False
            program = _Program(self.module)
            if program.chains:
                self.module.forward = self
                self.fused = program, Watch(program.watched)
        finally:
            for module, mode in modes.items():
                module.training = mode
        return program.chains

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks = nn.modules.module
        if is_eager() and not (
            torch.is_grad_enabled() or hooks._global_forward_hooks or hooks._global_forward_pre_hooks
        ):
            if not self.is_traced:
                with contextlib.suppress(UnprovenError):
                    self.install()
            if self.fused and not kwargs and all(type(value) is Tensor for value in args):
                program, watch = self.fused
                if len(args) == program.argument_count and watch.is_unchanged():
                    program.norms.refresh()
                    return program.run(args)
        return type(self.module).forward(self.module, *args, **kwargs)
