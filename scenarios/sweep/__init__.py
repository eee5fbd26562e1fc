"""Run a scenario over a grid of settings and seeds, on local processes or a Dask cluster."""
