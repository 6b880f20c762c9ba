"""The figures' names, in the report's order. They are kept here because matplotlib is slow to load."""

# Each name maps to a command whose results the figure shows.
FIGURES = {
    "acceptance": "clusterbench accept",
    "links": "commsbench --matrix",
    "busbw": "commsbench",
    "latency": "commsbench",
    "overlap": "commsbench --mode comms-compute",
    "gemm": "gemmbench",
    "roofline": "gemmbench",
    "layer": "transformerbench",
    "predicted": "transformerbench --plan",
}
