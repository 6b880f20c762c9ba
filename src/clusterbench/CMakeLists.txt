plumbline_layer(clusterbench
  SOURCES cold_operands.cpp in_step.cpp needs.cpp prospects.cpp profile_command.cpp rounds.cpp
          steady_load.cpp sustained_clock.cpp
  USES collectives compute model)
target_sources(plumbline_clusterbench PRIVATE
  accept/device_cases.cpp
  accept/examiner.cpp
  accept/inspection.cpp
  accept/link_inspection.cpp
  accept/request.cpp
  accept/roll_call.cpp
  accept/stall_watch.cpp
  accept/survey.cpp
  accept_command.cpp)
target_link_libraries(plumbline_clusterbench PUBLIC plumbline_acceptance
                                             PRIVATE plumbline_backend_cpu plumbline_backend_gpu plumbline_backend_mpi)
