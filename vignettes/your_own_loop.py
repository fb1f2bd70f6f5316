# %% [markdown]
# # Your own loop, on several processes
#
# `Penalty` is a module whose value you add to your loss. Under `torch.distributed` it gathers the
# batches of all processes, so its value and gradient are those of one process on the global batch.
# Every process must therefore call it at each step; `penalty.eval()` turns the gathering off.
#
# ```{literalinclude} ddp_worker.py
# ```
#
# Two processes on this machine train it. The wage has a correlation of 0.58 with age, and an
# unpenalised prediction would have 0.71.

# %%
import os
import subprocess
import sys
import tempfile

loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
with tempfile.TemporaryDirectory() as directory:
    commands = [[sys.executable, "ddp_worker.py", rank, "2", f"{directory}/store"] for rank in "01"]
    workers = [
        subprocess.Popen(c, stdout=subprocess.PIPE, env=os.environ | loopback, text=True)
        for c in commands
    ]
    print(*(worker.communicate()[0] for worker in workers))
assert [worker.returncode for worker in workers] == [0, 0]
