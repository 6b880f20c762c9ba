plumbline_layer(acceptance
  SOURCES
    exclusions.cpp
    findings.cpp
    inventory.cpp
    link_faults.cpp
    nccl_log.cpp
    pair_test.cpp
    ports.cpp
    rates.cpp
    report.cpp
    silence.cpp
    standards.cpp
    yardstick.cpp
  USES model)
