"""What can go wrong between a .cu file and its result."""


class CudaError(RuntimeError):
    """The message is meant for the user."""


class MissingTool(CudaError):
    """A compiler or a library is not installed."""


class BuildError(CudaError):
    """The source does not compile."""


class Refused(CudaError):
    """The source declines by an assert, or uses a CUDA feature that the CPU header lacks."""


class CallError(CudaError):
    """A launch was rejected, or the host function failed."""
