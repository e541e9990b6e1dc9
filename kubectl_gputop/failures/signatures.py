"""The log lines that tell why a process failed. They are plain substrings, so a search takes linear time."""

from kubectl_gputop.failures.attempts import Symptom
from kubectl_gputop.model.explanations import Cause

# The first row that matches decides.
SIGNATURES: tuple[tuple[str, Cause | Symptom], ...] = (
    # CUDA and cuBLAS
    ("uncorrectable ECC error encountered", Cause.HARDWARE),
    ("uncorrectable NVLink error detected", Cause.HARDWARE),
    ("CUDA out of memory", Cause.GPU_OOM),
    ("CUDA error: out of memory", Cause.GPU_OOM),
    ("CUBLAS_STATUS_ALLOC_FAILED", Cause.GPU_OOM),
    # PyTorch's allocator and DataLoader
    ("DefaultCPUAllocator: can't allocate memory", Cause.HOST_OOM),
    ("Unexpected bus error encountered in worker", Cause.SHM),
    ("is killed by signal: Bus error", Cause.SHM),
    ("unable to write to file </torch_", Cause.SHM),
    # NCCL
    ("Cuda failure 2 'out of memory'", Cause.GPU_OOM),
    ("Error while creating shared memory segment", Cause.SHM),
    ("failed to extend /dev/shm/", Cause.SHM),
    ("Watchdog caught collective operation timeout", Symptom.TIMEOUT),
    ("dump signal due to a collective timeout", Symptom.PEER_LOST),
    ("remote process exited or there was a network error", Symptom.PEER_LOST),
    ("Connection closed by remote peer", Symptom.PEER_LOST),
    ("NET/IB: Got completion from peer", Symptom.PEER_LOST),
    ("NCCL communicator was aborted", Symptom.PEER_LOST),
    # gloo
    ("ms for recv operation to complete", Symptom.TIMEOUT),
    ("ms for send operation to complete", Symptom.TIMEOUT),
    ("Application timeout caused pair closure", Symptom.TIMEOUT),
    ("Connection closed by peer", Symptom.PEER_LOST),
    ("Read error [", Symptom.PEER_LOST),
    # torchrun and its store
    ("DistNetworkError: ", Symptom.PEER_LOST),
    ("DistStoreError: ", Symptom.PEER_LOST),
    ("RendezvousConnectionError", Symptom.PEER_LOST),
    ("RendezvousTimeoutError", Symptom.PEER_LOST),
    ("RendezvousClosedError", Symptom.TEARDOWN),
    ("death signal, shutting down workers", Symptom.TEARDOWN),
    ("closing signal SIG", Symptom.TEARDOWN),
    ("SignalException: ", Symptom.TEARDOWN),
    ("ChildFailedError", Symptom.TEARDOWN),
)


def meaning_of(line: str) -> Cause | Symptom | None:
    return next((meaning for text, meaning in SIGNATURES if text in line), None)
