plumbline_unit_test(gguf_fit_test
  SOURCES placement_test.cpp reader_test.cpp
  LINKS plumbline_gguf_fit)
