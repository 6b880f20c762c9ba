plumbline_layer(formats USES profile)
