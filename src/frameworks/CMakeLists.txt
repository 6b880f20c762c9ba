plumbline_layer(frameworks USES workload)
