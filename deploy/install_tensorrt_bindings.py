"""Install the Python bindings of exactly the TensorRT that the Docker image has.

The Dockerfile runs this inside NVIDIA's Triton image, which has TensorRT's libraries but not its
Python package. `pip install tensorrt` would bring a second copy of the libraries, and plans that
one version compiles don't load in another. `wayra serve` checks at each start that the bindings
match the library which Triton loads.
"""

import ctypes
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

# Apart from installing libraries, this is all that the `tensorrt` distribution does.
TENSORRT_MODULE = "from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n"


def bindings_requirement() -> str:
    """Return the pip requirement that matches the installed TensorRT and CUDA libraries."""
    libraries = subprocess.check_output(["ldconfig", "-p"], text=True)
    tensorrt_library = re.search(r"libnvinfer\.so\.\d+", libraries)
    cuda_library = re.search(r"libcudart\.so\.(?P<major>\d+)", libraries)
    if not tensorrt_library or not cuda_library:
        sys.exit("this image lacks TensorRT or CUDA; use a Triton tag that ends in -py3")

    # The library gives its version as one number: 101203 is 10.12.3.
    version_number = ctypes.CDLL(tensorrt_library[0]).getInferLibVersion()
    major, minor_and_patch = divmod(version_number, 10_000)
    minor, patch = divmod(minor_and_patch, 100)
    return f"tensorrt-cu{cuda_library['major']}-bindings=={major}.{minor}.{patch}.*"


def main() -> None:
    pip_install = [sys.executable, "-m", "pip", "install", "--no-deps"]
    subprocess.run([*pip_install, bindings_requirement()], check=True)
    Path(sysconfig.get_path("purelib"), "tensorrt.py").write_text(TENSORRT_MODULE)
    # If the bindings don't load, the image's build fails here, and not its first start.
    subprocess.run([sys.executable, "-c", "import tensorrt; tensorrt.OnnxParser"], check=True)


if __name__ == "__main__":
    main()
