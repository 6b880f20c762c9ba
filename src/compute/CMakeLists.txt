plumbline_layer(compute
  SOURCES compute_options.cpp gemmbench.cpp kernel_case.cpp output_checks.cpp peak_search.cpp probes.cpp
          rotation.cpp sizing_text.cpp sweep.cpp
  USES harness)
