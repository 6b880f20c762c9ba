plumbline_layer(planner USES acceptance)
