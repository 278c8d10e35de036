"""The package, installed by each route, works outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

import tilewave

ROOT = Path(__file__).parents[2]
USE = """
import sys, tilewave
assert tilewave.__file__.startswith(sys.prefix) and "numpy" not in sys.modules and "torch" not in sys.modules
sys.path.append(sys.argv[1])
import numpy
print(tilewave.gemm(numpy.ones((2, 3)), numpy.ones(3)))
"""

pytest.importorskip("scikit_build_core")
pytest.importorskip("build")
is_full = pytest.mark.skipif(
    not os.environ.get("TILEWAVE_TEST_FULL"), reason="one more build: set TILEWAVE_TEST_FULL=1"
)


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["SKBUILD_CMAKE_BUILD_TYPE"] = "None"  # unoptimised, which takes a third of the time
    done = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def check_install(source, folder):
    prefix = folder / "environment"
    venv.create(prefix)
    run(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", "--no-deps", source, cwd=folder)
    site_packages = Path(pytest.__file__).parents[1]
    assert run(prefix / "bin/python", "-c", USE, site_packages, cwd=folder) == "[3. 3.]\n"
    assert "cpu" in run(prefix / "bin/tilewave", "devices", cwd=folder)


def test_a_wheel_built_from_the_sdist(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    (wheel,), (sdist,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    assert wheel.name.startswith(f"tilewave-{tilewave.__version__}-cp311-abi3-")
    with zipfile.ZipFile(wheel) as archive:
        assert {"tilewave/py.typed", "tilewave/_native.pyi", "tilewave/torch/__init__.py"} <= set(archive.namelist())
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith((".so", ".o", ".pyc"))]

    run("auditwheel", "repair", "--wheel-dir", tmp_path / "audited", wheel, cwd=tmp_path)
    (audited,) = (tmp_path / "audited").glob("*-manylinux_*.whl")
    with zipfile.ZipFile(audited) as archive:
        libraries = sorted(name for name in archive.namelist() if ".so" in name)
        assert libraries == ["tilewave/_native.abi3.so", "tilewave/libgomp.so.1"]
        metadata = archive.read(f"tilewave-{tilewave.__version__}.dist-info/METADATA").decode()
        assert 'nvidia-cuda-nvrtc-cu12>=12.1; extra == "cu12"' in metadata
    check_install(audited, tmp_path)


@is_full
def test_pip_install_of_the_checkout(tmp_path):
    check_install(ROOT, tmp_path)


@is_full
def test_pip_install_from_git(tmp_path):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is no git checkout")
    check_install(f"git+file://{ROOT}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}", tmp_path)
