"""Where jobs run: forked workers on this machine, or on the nodes of a Dask cluster."""
