plumbline_unit_test(clusterbench_test
  SOURCES cold_operands_test.cpp in_step_test.cpp profile_to_plan_test.cpp rounds_test.cpp cut_to_fit_test.cpp
  LINKS plumbline_clusterbench plumbline_planner)
