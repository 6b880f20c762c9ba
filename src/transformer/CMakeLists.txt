plumbline_layer(transformer USES compute model)
