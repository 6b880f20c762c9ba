plumbline_rank_test(compute_test
  SOURCES compute_test.cpp peaks_test.cpp rotation_test.cpp
  LINKS plumbline_compute)
