"""Timing functions that the benchmarks share. Run them with ``OMP_NUM_THREADS=1``."""

import subprocess
import sys
import time


def measure_seconds(function, budget=1.5):
    """Return the shortest of several calls. A first call that compiles or caches is one of them."""
    times = []
    while len(times) < 1 + (sum(times) < 20) or sum(times[1:]) < budget * (times[0] < 20):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def compare_times(job, ours, theirs):
    """Print one row. Each side is a function to time, or its seconds.

    The sides alternate, so that a change in the machine's load affects both.
    """
    times = []
    while len(times) < 3 and sum(map(sum, times)) < 10:
        times.append(
            [measure_seconds(side, 0.5) if callable(side) else side for side in (ours, theirs)]
        )
    a, b = map(min, zip(*times, strict=True))
    print(f"| {job} | {1000 * a:,.2f} ms | {1000 * b:,.2f} ms | {b / a:.1f}x |", flush=True)


def measure_new_process(code):
    """Return the seconds and the peak megabytes of a new interpreter that runs `code`."""
    report = "\nprint(next(l.split()[1] for l in open('/proc/self/status') if 'VmHWM' in l))"
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code + report], text=True)
    return time.perf_counter() - start, int(output.split()[-1]) / 1024


def main(sections):
    """Run the sections named on the command line, or all."""
    for section in sections:
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"\n{section.__doc__}", flush=True)
            section()
