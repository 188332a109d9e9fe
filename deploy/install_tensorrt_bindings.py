"""Install the Python bindings of exactly the TensorRT that the image has, and not a second one.

`wayra serve` checks at each start that they match the library which Triton loads.
"""

import ctypes
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

libraries = subprocess.check_output(["ldconfig", "-p"], text=True)
tensorrt = re.search(r"libnvinfer\.so\.\d+", libraries)
cuda = re.search(r"libcudart\.so\.(\d+)", libraries)
if not tensorrt or not cuda:
    sys.exit("this image lacks TensorRT or CUDA; use a Triton tag that ends in -py3")
number = ctypes.CDLL(tensorrt[0]).getInferLibVersion()
version = f"{number // 10_000}.{number // 100 % 100}.{number % 100}"
requirement = f"tensorrt-cu{cuda[1]}-bindings=={version}.*"
subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", requirement], check=True)

# The `tensorrt` distribution would bring its own libraries. This is all else that it does.
Path(sysconfig.get_path("purelib"), "tensorrt.py").write_text(
    "from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n"
)
subprocess.run([sys.executable, "-c", "import tensorrt; tensorrt.OnnxParser"], check=True)
