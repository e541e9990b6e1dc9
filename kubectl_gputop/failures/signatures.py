"""The log lines that tell why a process failed. They are plain substrings, so a search takes linear time."""

from typing import NamedTuple

from kubectl_gputop.failures.clues import Symptom
from kubectl_gputop.model.explanations import Cause


class Signature(NamedTuple):
    """A text that only an error's line has, and what that error means."""

    text: str
    meaning: Cause | Symptom
    is_certain: bool = True
    """If false, the line has other causes too, so it gives way to any earlier error."""


# The first row that matches decides.
_SIGNATURES = (
    # CUDA and its libraries
    Signature("uncorrectable ECC error encountered", Cause.HARDWARE),
    Signature("CUDA_ERROR_ECC_UNCORRECTABLE", Cause.HARDWARE),
    Signature("uncorrectable NVLink error detected", Cause.HARDWARE),
    Signature("Invalid access of peer GPU memory over nvlink or a hardware error", Cause.HARDWARE, is_certain=False),
    # No model needs this much. The size is garbage from a collective operation that failed.
    Signature("Tried to allocate more than 1EB", Cause.ERROR),
    Signature("CUDA out of memory", Cause.GPU_OOM),
    Signature("CUDA error: out of memory", Cause.GPU_OOM),
    Signature("cudaMalloc failed: out of memory", Cause.GPU_OOM),
    Signature("cudaSuccess (2 vs. 0)", Cause.GPU_OOM),
    Signature("cudaErrorMemoryAllocation", Cause.GPU_OOM),
    Signature("[CUDA]: out of memory", Cause.GPU_OOM),
    Signature("CUDA_ERROR_OUT_OF_MEMORY", Cause.GPU_OOM, is_certain=False),
    Signature("CUBLAS_STATUS_ALLOC_FAILED", Cause.GPU_OOM, is_certain=False),
    Signature("CUDNN_STATUS_ALLOC_FAILED", Cause.GPU_OOM, is_certain=False),
    # ROCm
    Signature("HIP out of memory", Cause.GPU_OOM),
    Signature("HIP error: out of memory", Cause.GPU_OOM),
    # XLA, TensorFlow, Paddle and CuPy
    Signature("device:CPU:0 by allocator", Cause.HOST_OOM),
    Signature("OOM when allocating tensor", Cause.GPU_OOM),
    Signature("RESOURCE_EXHAUSTED: Out of memory", Cause.GPU_OOM),
    Signature("RESOURCE_EXHAUSTED: Failed to allocate request for", Cause.GPU_OOM),
    Signature("ResourceExhaustedError: Graph execution error", Cause.GPU_OOM, is_certain=False),
    Signature("Ran out of memory in memory space hbm", Cause.GPU_OOM),
    Signature("Out of memory error on GPU", Cause.GPU_OOM),
    Signature("cupy.cuda.memory.OutOfMemoryError", Cause.GPU_OOM),
    # vLLM and SGLang
    Signature("is less than desired GPU memory utilization", Cause.GPU_OOM),
    Signature("No available memory for the cache blocks", Cause.GPU_OOM),
    Signature("larger than the available KV cache memory", Cause.GPU_OOM),
    Signature("Not enough memory. Please try to increase --mem-fraction-static", Cause.GPU_OOM),
    # The host's memory
    Signature("DefaultCPUAllocator: can't allocate memory", Cause.HOST_OOM),
    Signature("DefaultCPUAllocator: not enough memory", Cause.HOST_OOM),
    Signature("killed due to the node running low on memory", Cause.HOST_OOM),
    Signature(" oom_kill event", Cause.HOST_OOM),
    Signature(" oom-kill event", Cause.HOST_OOM),
    Signature("RayOutOfMemoryError", Cause.HOST_OOM),
    Signature("MemoryError: Unable to allocate", Cause.HOST_OOM),
    Signature("[Errno 12] Cannot allocate memory", Cause.HOST_OOM, is_certain=False),
    Signature("is killed by signal: Killed", Cause.HOST_OOM, is_certain=False),
    # PyTorch's DataLoader
    Signature("Unexpected bus error encountered in worker", Cause.SHM),
    Signature("is killed by signal: Bus error", Cause.SHM),
    Signature("unable to write to file </torch_", Cause.SHM),
    Signature("unable to allocate shared memory(shm) for file", Cause.SHM),
    # NCCL
    Signature("Cuda failure 2 'out of memory'", Cause.GPU_OOM),
    Signature("Cuda failure 'out of memory'", Cause.GPU_OOM),
    Signature("Failed to CUDA calloc", Cause.GPU_OOM, is_certain=False),
    Signature("Failed to CUDA malloc", Cause.GPU_OOM, is_certain=False),
    Signature("Error while creating shared memory segment", Cause.SHM),
    Signature("failed to extend /dev/shm/", Cause.SHM),
    Signature("async fatal event", Cause.NETWORK),
    Signature(": Got completion from peer", Symptom.FABRIC),
    Signature(": Got completion with error", Symptom.FABRIC),
    Signature(": Got CQE with error", Symptom.FABRIC),
    Signature("completed with error. RC:", Symptom.FABRIC),
    Signature("Watchdog caught collective operation timeout", Symptom.TIMEOUT),
    Signature("watchdog got stuck for", Symptom.TIMEOUT),
    Signature("dump signal due to a collective timeout", Symptom.PEER_LOST),
    Signature("remote process exited or there was a network error", Symptom.PEER_LOST),
    Signature("Connection closed by remote peer", Symptom.PEER_LOST),
    Signature("NCCL communicator was aborted", Symptom.PEER_LOST),
    # gloo and Horovod
    Signature("ms for recv operation to complete", Symptom.TIMEOUT),
    Signature("ms for send operation to complete", Symptom.TIMEOUT),
    Signature("Application timeout caused pair closure", Symptom.TIMEOUT),
    Signature("Connection closed by peer", Symptom.PEER_LOST),
    Signature("Read error [", Symptom.PEER_LOST),
    Signature("Horovod has been shut down", Symptom.PEER_LOST),
    # torchrun and its store
    Signature("server socket has failed to listen on any", Cause.ERROR),
    Signature(" seconds waiting for clients", Symptom.TIMEOUT),
    Signature("DistNetworkError: ", Symptom.PEER_LOST),
    Signature("DistStoreError: ", Symptom.PEER_LOST),
    Signature("RendezvousConnectionError", Symptom.PEER_LOST),
    Signature("RendezvousTimeoutError", Symptom.PEER_LOST),
    Signature("RendezvousClosedError", Symptom.TEARDOWN),
    Signature("death signal, shutting down workers", Symptom.TEARDOWN),
    Signature("closing signal SIG", Symptom.TEARDOWN),
    Signature("ChildFailedError", Symptom.TEARDOWN),
)

# These say that a process has failed, and no more. An exception that has one of them means an error in any case.
_PLAIN_ERRORS = (
    "terminated with exception: ",
    "what():  ",
    "CUDA error: ",
    "CUDA error (",
    "Cuda failure ",
    "driver version is insufficient",
    "Memory access fault by GPU",
    "Fatal Python error: ",
    "Check failed: ",
    "panicked at ",
    "panic: ",
    "error while loading shared libraries",
    "exec format error",
    ": command not found",
    ": can't open file ",
    ": No module named ",
    ".py: error: ",
)

# These only point to an error that has a line of its own.
_WRAPPERS = (
    " in DataLoader worker process ",
    " in pin memory thread",
    " in replica ",
    "RayTaskError",
    "ProcessRaisedException",
    "NCCL error in: ",
    "NCCL error: unhandled",
    "ncclInternalError: ",
    "ncclSystemError: ",
    "ncclUnhandledCudaError: ",
    "ncclInvalidUsage: ",
    "root cause above",
    "for the root cause",
    "returned non-zero exit status",
    "exited unexpectedly",
    "Graph execution error",
)


def signature_of(line: str) -> Signature | None:
    known = next((signature for signature in _SIGNATURES if signature.text in line), None)
    return known or next((Signature(text, Cause.ERROR) for text in _PLAIN_ERRORS if text in line), None)


def is_wrapper(line: str) -> bool:
    return any(text in line for text in _WRAPPERS)
