plumbline_layer(compute USES harness)
