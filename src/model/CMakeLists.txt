plumbline_layer(model USES formats)
