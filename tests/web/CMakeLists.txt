plumbline_unit_test(web_test
  SOURCES web_test.cpp
  LINKS plumbline_web)
plumbline_python_tests()
