"""Hosts on a Dask cluster. Nothing here is imported without --dask."""
