plumbline_layer(collectives USES compute harness)
