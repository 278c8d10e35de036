"""optimize() never changes what a model computes."""

import copy
import io
import pickle
import random
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilewave
import tilewave.torch as tw

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def epilogues(monkeypatch):
    """The epilogue of each convolution that Tilewave runs."""
    seen, conv = [], tilewave.conv
    monkeypatch.setattr(tilewave, "conv", lambda *args, **kw: seen.append(kw.get("epilogue")) or conv(*args, **kw))
    return seen


def norm(channels=4, **keywords):
    module = nn.BatchNorm2d(channels, **keywords)
    for tensor in filter(torch.is_tensor, (module.weight, module.bias, module.running_mean, module.running_var)):
        tensor.data.uniform_(0.5, 2)
    return module


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(4, 4, 3, padding=1), norm(), nn.ReLU(inplace=True)
        self.log, self.gain, self.config = [], 1.0, types.SimpleNamespace(gain=1.0)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return self.act(y) * self.gain


def switch(model):
    switched = copy.deepcopy(model.eval())
    return model, switched, tw.optimize(switched)


def assert_alike(original, switched, shape=(2, 4, 6, 6)):
    x = torch.randn(shape).to(next(original.parameters()))
    inputs = x.clone(), x.clone()
    torch.testing.assert_close(switched(inputs[0]), original(inputs[1]), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(*inputs, rtol=1e-4, atol=1e-4)


def test_a_residual_block_becomes_one_kernel(epilogues):
    original, switched, report = switch(Block())
    assert_alike(original, switched)
    assert epilogues == ["relu(acc * scale + bias + residual)"]
    assert "conv: Conv2d + batch norm + residual + relu" in str(report)


@pytest.mark.parametrize(
    "activation",
    [nn.ReLU6(), nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.LeakyReLU(0.2), nn.Sigmoid(), nn.Tanh()],
    ids=repr,
)
def test_each_activation_fuses(activation, epilogues):
    model = nn.Sequential(nn.Conv2d(4, 4, 3, bias=False), norm(affine=False), nn.Identity(), activation)
    assert_alike(*switch(model)[:2])
    assert epilogues[0].endswith(")")


class Reused(Block):
    def forward(self, x):
        y = self.conv(x)
        return self.norm(y), y


class AddsIntoInput(Block):
    def forward(self, x):
        x += F.leaky_relu(self.conv(x), 0.3)
        return x


class ChangesInputBetween(Block):
    def forward(self, x):
        y = self.norm(self.conv(x))
        return y + self.act(x)


class Broadcasts(Block):
    def forward(self, x):
        many = torch.stack([x, x])
        return self.act(self.conv(x) + many)


class Promotes(Block):
    def forward(self, x):
        wide = x.double()
        return self.conv(x) + wide


class Stores(Block):
    def forward(self, x):
        self.last = self.act(self.conv(x))
        return self.last


class Appends(Block):
    def forward(self, x):
        self.log.append(x)
        return self.act(self.conv(x)) + self.log[0]


class Branches(Block):
    def forward(self, x):
        return self.act(self.conv(x)) if x.sum() > 0 else self.conv(x)


class ChecksType(Block):
    def forward(self, x):
        return self.act(self.conv(x)) * (2 if isinstance(x, torch.Tensor) else 3)


class Autocasts(Block):
    def forward(self, x):
        with torch.autocast("cpu"):
            return self.act(self.conv(x)).dtype.itemsize + x


class ReadsConfig(Block):
    def forward(self, x):
        return self.act(self.conv(x)) * self.config.gain


class ReadsChild(Block):
    def forward(self, x):
        return self.act(self.conv(x)) * self.norm.momentum


class CallsBuiltin(Block):
    draw = random.random

    def forward(self, x):
        return self.act(self.conv(x)) * self.draw()


class DrawsInPython(Block):
    def forward(self, x):
        return self.act(self.conv(x)) * random.random()


class DrawsInTorch(Block):
    def forward(self, x):
        return self.act(self.conv(x)) * torch.rand(()).item()


@pytest.mark.parametrize("kind", Block.__subclasses__())
def test_awkward_forwards_keep_their_meaning(kind):
    original, switched, _ = switch(kind())
    for call in range(3):
        results = []
        for model in original, switched:
            random.seed(call), torch.manual_seed(call)
            model.config.gain = model.norm.momentum = call
            x = torch.randn(2, 4, 6, 6)
            results.append((model(x), x, getattr(model, "last", None), model.log))
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_the_report_says_why():
    own = type("Own", (nn.Conv2d,), {"forward": lambda self, x: F.conv2d(x, self.weight)})
    report = tw.optimize(nn.Sequential(Stores(), own(4, 4, 1), nn.LazyConv2d(4, 1)))
    assert list(report.switched) == ["0.conv"]
    assert "does more than compute" in report.left["0"]
    assert "does not call" in report.left["1"]
    assert "lazy" in report.left["2"]


CHANGES = {
    "training": lambda model: model.train(),
    "training norm": lambda model: model.norm.train(),
    "attribute": lambda model: setattr(model, "gain", 3.0),
    "child": lambda model: setattr(model, "act", nn.Tanh()),
    "hook": lambda model: model.conv.register_forward_hook(lambda module, args, y: -y),
    "epsilon": lambda model: setattr(model.norm, "eps", 1.0),
    "statistics through data": lambda model: model.norm.running_var.data.mul_(3),
    "weights": lambda model: model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}, assign=True),
    "no bias": lambda model: setattr(model.conv, "bias", None),
    "dtype": lambda model: model.double(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_later_changes_take_effect(change):
    original, switched, _ = switch(Block())
    assert_alike(original, switched)
    CHANGES[change](original), CHANGES[change](switched)
    assert_alike(original, switched)


def test_checkpoints_and_copies(epilogues):
    original, switched, _ = switch(Block())
    fresh, file = Block().eval(), io.BytesIO()
    torch.save(switched.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_alike(fresh, original)
    switched.load_state_dict((other := Block().eval()).state_dict())
    twins = copy.deepcopy(switched), pickle.loads(pickle.dumps(switched))
    switched.conv.weight.zero_()
    for twin in twins:
        assert_alike(other, twin)
    assert epilogues == ["relu(acc * scale + bias + residual)"] * 2


class CausalConv3d(nn.Conv3d):
    """As in a video VAE: it sees the last two frames of the chunk before."""

    frames = None

    def forward(self, x):
        x = F.pad(x, (0, 0, 0, 0, 2, 0)) if self.frames is None else torch.cat([self.frames, x], 2)
        self.frames = x[:, :, -2:]
        return super().forward(x)


def test_a_subclass_keeps_its_forward_and_gets_the_kernel(epilogues):
    original, switched, _ = switch(nn.Sequential(CausalConv3d(4, 4, 3, padding=(0, 1, 1)), nn.SiLU()))
    for _ in range(2):
        assert_alike(original, switched, (1, 4, 3, 5, 5))
    assert epilogues == ["acc + bias"] * 2


def test_padding_modes_and_transposes():
    layers = nn.Conv1d(4, 6, 3, padding=2, padding_mode="circular"), nn.ReLU(), nn.ConvTranspose1d(6, 2, 4, 2, 1)
    original, switched, report = switch(nn.Sequential(*layers))
    assert list(report.switched) == ["0", "2"]
    assert_alike(original, switched, (2, 4, 9))
    assert_alike(original, switched, (4, 9))


def test_inference_mode_autocast_compile_and_export():
    original, switched, _ = switch(Block())
    with torch.inference_mode():
        assert_alike(original, switched)
    assert_alike(original, switched)
    assert_alike(original, torch.compile(switched, fullgraph=True, backend="aot_eager"))
    assert_alike(original, torch.export.export(switched, (torch.randn(2, 4, 6, 6),)).module())
    with torch.autocast("cpu"):
        x = torch.randn(2, 4, 6, 6).bfloat16()
        torch.testing.assert_close(switched(x), original(x), rtol=2**-6, atol=2**-5)


def test_a_fused_model_replays_in_a_cuda_graph(cuda):
    original, switched, _ = switch(Block().cuda().half())
    x, graph = cuda.integers(2, 4, 6, 6), torch.cuda.CUDAGraph()
    switched(x)
    with torch.cuda.graph(graph):
        y = switched(x)
    x.neg_()
    graph.replay()
    torch.testing.assert_close(y, original(x), rtol=2**-8, atol=2**-8)


def test_resnet_50_with_its_real_weights(epilogues):
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    except OSError as error:
        pytest.skip(f"microsoft/resnet-50 cannot be downloaded: {error}")
    images = F.interpolate(torch.randn(2, 3, 14, 14), size=224, mode="bicubic")
    expected = model(images).logits
    report = tw.optimize(model)
    logits = model(images).logits
    assert len(report.switched) == len(report.fused) == len(epilogues) == 53
    assert sum("residual" in epilogue for epilogue in epilogues) == 16
    assert torch.equal(logits.topk(5).indices, expected.topk(5).indices)
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)
