plumbline_layer(acceptance USES model)
