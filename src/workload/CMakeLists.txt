plumbline_layer(workload USES hardware)
