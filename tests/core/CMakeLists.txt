plumbline_unit_test(core_test
  SOURCES numbers_test.cpp options_test.cpp output_files_test.cpp text_test.cpp
  LINKS plumbline_core)
