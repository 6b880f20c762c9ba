plumbline_layer(transformer
  SOURCES advice.cpp block_case.cpp executor.cpp layer_cases.cpp layer_sweep.cpp layer_totals.cpp
          parameters.cpp routing.cpp sizing_layers.cpp transformerbench.cpp
  USES compute model)
