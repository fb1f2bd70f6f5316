"""Training steps as CUDA graphs, which replace hundreds of kernel launches with one."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

EAGER_CALL_COUNT = 3


class GraphedStep:
    """Runs `step` eagerly at first, and as a CUDA graph if it never synchronized with the host.

    The arguments must have the same shapes in every call. Every other tensor that `step` reads
    must be updated in place.
    """

    def __init__(self, step: Callable[..., None]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._call_count = 0
        self._synchronizes = False
        self._static_arguments: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor) -> None:
        self._call_count += 1
        if self._synchronizes:
            self._step(*arguments)
        elif self._call_count <= EAGER_CALL_COUNT:
            self._run_warm_up(arguments)
        else:
            graph = self.graph or self._capture_graph(arguments)
            for static_argument, argument in zip(self._static_arguments, arguments, strict=True):
                static_argument.copy_(argument)
            graph.replay()

    def _run_warm_up(self, arguments: tuple[Tensor, ...]) -> None:
        """Run a step on the capture stream, which initializes that stream's library handles."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            if self._call_count == 1:  # lazy initialization may synchronize
                self._step(*arguments)
            else:
                self._synchronizes = _detect_synchronization(lambda: self._step(*arguments))
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_graph(self, arguments: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self._static_arguments = [argument.clone() for argument in arguments]
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=self._stream, capture_error_mode="thread_local"):
            self._step(*self._static_arguments)
        return self.graph


def _detect_synchronization(function: Callable[[], None]) -> bool:
    """Call `function`, and return whether it waited for the device, which would abort a capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    assert caught is not None
    return any("called a synchronizing" in str(warning.message) for warning in caught)
