"""Compile on demand.

The program holds only a `client`. All else runs in a process of its own, the `service`, so the
program gets no thread, lock or half-done import that a fork could catch, and no call into CUDA.

A miss starts in the loader's `_demand.py`, which wheels carry too. From there it goes through
`Client.make` in `client.py` and `Responder` in `requests.py` to `Delivery.run` in `modules.py`.
"""
