"""The figures' names, in the report's order. They stand apart, as matplotlib is slow to load."""

# Each with a command whose results it shows.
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
