plumbline_unit_test(metis_test
  SOURCES reader_test.cpp search_test.cpp
  LINKS plumbline_metis)
