"""Tilewave's passes, and where they run among AOTAutograd's and Inductor's.

1. `take`, on the joint graph, turns ATen's operators into ours and makes activations channels-last. It comes before the
   split into forward and backward, so that both halves agree on the strides of what is saved.
2. `fold`, on each half, moves pointwise work into prologues and epilogues. It comes after the split, which decides the
   values that must be stored.
3. `gate` makes one product of two that share their input, where one is in the other's epilogue.
4. `sides` and `moments` give products further results: values that the backward pass needs, and a batch norm's sums.
5. `gather` joins the tiny kernels that are left between ours.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config as inductor_config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import select_decomp_table
from torch.fx import Graph, GraphModule

from .._report import Entry
from . import fold, fused, gate, gather, graphs, layers, moments, sides, take
from .expressions import WHOLE_FUNCTIONS
from .graphs import emit, module_name


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {target: parts for target, parts in graphs.decompositions().items() if target not in layers.ROWS}


class _Take(CustomGraphPass):
    def __init__(self, users_passes: Any) -> None:
        self.users_passes = [users_passes] if callable(users_passes) else users_passes or []

    def __call__(self, graph: Graph) -> None:
        for users_pass in self.users_passes:
            users_pass(graph)
        take.rewrite(graph)

    def uuid(self) -> str:
        return "tilewave"  # Inductor's cache is keyed by the graph that our passes leave


def _finish(module: GraphModule, entries: dict[Entry, None]) -> None:
    for part in module.modules():
        if not isinstance(part, GraphModule):
            continue
        fold.rewrite(part.graph)
        for gone, product in gate.rewrite(part.graph).items():
            entries[Entry(module_name(gone), "product", fused.expressions(product), "")] = None
        sides.rewrite(part.graph)
        moments.rewrite(part.graph)
        for node in list(part.graph.nodes):
            if node.target in WHOLE_FUNCTIONS:  # no product took it in, and Inductor knows only its parts
                function = functools.partial(node.target, **node.kwargs)
                node.replace_all_uses_with(emit(node, function, *node.args, table=select_decomp_table()))
                part.graph.erase_node(node)
                continue
            text = fused.expressions(node)
            for what, refusal in node.meta.get(take.NOTES, ()):
                entries[Entry(module_name(node), what, "" if refusal else text, refusal)] = None
        gather.rewrite(part.graph)
        fused.start_compiling(part.graph)
        part.recompile()


def compile_with_inductor(
    graph: GraphModule,
    inputs: Sequence[Any],
    entries: dict[Entry, None],
    mode: str | None,
    options: dict[str, Any] | None,
) -> Any:
    def inner_compile(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
        _finish(module, entries)
        return compile_fx_inner(module, *args, **kwargs)

    # Inductor pads unaligned products for cuBLAS's sake, with copies that ours do not need.
    patches = {"shape_padding": False} | torch._TorchCompileInductorWrapper(mode, options, None).config
    hook = "joint_custom_post_pass"
    patches[hook] = _Take(patches.get(hook, getattr(inductor_config, hook)))
    with aot_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):  # it would skip our passes
        return compile_fx(graph, inputs, inner_compile, patches, decompositions())


def compile_eagerly(graph: GraphModule, inputs: Sequence[Any], entries: dict[Entry, None]) -> Any:
    def taken(module: GraphModule) -> GraphModule:
        take.rewrite(module.graph)
        module.recompile()
        return module

    def finished(module: GraphModule, _: object) -> Callable[..., Any]:
        _finish(module, entries)
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)  # type: ignore[attr-defined]

    with aot_config.patch(enable_autograd_cache=False):
        return aot_autograd(
            fw_compiler=finished,
            inference_compiler=lambda module, inputs: finished(taken(module), inputs),
            partition_fn=lambda joint, *args, **kwargs: min_cut_rematerialization_partition(
                taken(joint), *args, **kwargs
            ),
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )(graph, inputs)
