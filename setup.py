"""The metadata is here, not in pyproject.toml, because colcon and the setuptools of ROS 2 Humble read only this."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

NAME = "ugvseg"
NODES = ["ldls_node", "scheduler_node", "dial_node"]

ARM_PYTHON_310 = "platform_machine == 'aarch64' and python_version < '3.11'"
"""JetPack 6."""
ONNXRUNTIME = [
    "onnxruntime>=1.18.1; platform_machine != 'aarch64'",
    # On Arm, 1.19 to 1.26 abort when a power mode has switched cores off: on import or in the first session.
    f"onnxruntime~=1.18.1; {ARM_PYTHON_310}",
    "onnxruntime>=1.27; platform_machine == 'aarch64' and python_version >= '3.11'",
]
JETPACK_6_CUDA = f"cuda-bindings>=12.8,<13; {ARM_PYTHON_310}"
"""JetPack 6 has CUDA 12. This also excludes PyPI's torch 2.11 and later, which require cuda-bindings 13."""
CUDA_BINDINGS = ["cuda-bindings>=12.8", "cuda-pathfinder>=1.2.2", JETPACK_6_CUDA]
TRAINING = ["safetensors>=0.4", "torch>=2.5", JETPACK_6_CUDA]


def list_files(directory: str, pattern: str) -> list[str]:
    return sorted(str(path) for path in Path(directory).glob(pattern) if path.is_file())


setup(
    name=NAME,
    version=runpy.run_path("ugvseg/__init__.py")["__version__"],
    description="ROS 2 nodes that tell a ground robot what each LiDAR point is",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[f"{prefix}*" for prefix in (NAME, *NODES)]),
    package_data={"": ["*.cu", "*.cuh", "*.safetensors", "*.yaml", "kernels/*", "starter/*", "templates/*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", list_files("launch", "*.launch.*")),
        (f"share/{NAME}/config", list_files("config", "*")),
    ],
    entry_points={
        "console_scripts": [f"{NAME} = ugvseg_cli.main:main", *(f"{node} = {node}.__main__:main" for node in NODES)]
    },
    install_requires=[
        "backports.zstd>=1; python_version < '3.14'",
        # Numba fails to import if an older version is installed, as by apt's colcon on Ubuntu 22.04 and 24.04.
        "coverage>=7.6.1; python_version < '3.13'",
        "highspy>=1.9",
        "jinja2>=3.1",
        "llvmlite>=0.43",
        "lz4>=4.3",
        "matplotlib>=3.8",
        "mcap>=1.2",
        "numba>=0.60",
        "numpy>=1.26",
        "onnx>=1.17,!=1.19.0",  # 1.19.0 accepts an ml_dtypes that it cannot import with.
        *ONNXRUNTIME,
        "opencv-python-headless>=4.9",
        "pillow>=10.3",
        "platformdirs>=4",
        "pydantic>=2.10",
        "rich>=13.7",
        "rosbags>=0.11.9",
        "ruamel.yaml>=0.18",
        "scipy>=1.12",
        "typer>=0.21",
    ],
    extras_require={
        "train": TRAINING,
        "teacher": [*TRAINING, "huggingface-hub>=0.24"],
        "cuda": [*CUDA_BINDINGS, "pycuda>=2024.1"],
        "cluster": ["dask[distributed]>=2024.8"],
        "dev": [
            "import-linter>=2.15",
            "mypy>=2.5",
            "packaging>=24",
            "pip>=25.3",
            "psutil>=5.9",
            "pytest>=8.4",
            "ruff>=0.17",
            "setuptools>=70.1,<80",  # colcon requires this limit, and on a robot it runs with the venv's setuptools.
            "uv>=0.14",
            # These compile the kernels and build engines with no GPU. A Jetson has its own NVRTC and TensorRT.
            *CUDA_BINDINGS,
            "nvidia-cuda-nvrtc>=13; platform_machine == 'x86_64'",
            "nvidia-cuda-nvrtc-cu12; platform_machine == 'x86_64'",
            # The two must have one version, and neither requires the other. Later libraries have no bindings yet.
            "tensorrt-rtx-cu13-bindings~=1.7.1; platform_machine == 'x86_64'",
            "tensorrt-rtx-cu13-libs~=1.7.1; platform_machine == 'x86_64'",
        ],
    },
    zip_safe=False,
)
