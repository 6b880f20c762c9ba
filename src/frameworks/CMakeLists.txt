find_package(yaml-cpp REQUIRED)
find_package(tomlplusplus REQUIRED)
plumbline_layer(frameworks USES workload)
# yaml-cpp's target has had a namespace only since 0.8.
target_link_libraries(plumbline_frameworks PRIVATE
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp> tomlplusplus::tomlplusplus)
