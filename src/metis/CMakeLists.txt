plumbline_layer(metis USES planner)
