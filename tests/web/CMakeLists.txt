plumbline_unit_test(web_test
  SOURCES http_server_test.cpp web_test.cpp
  LINKS plumbline_web)
plumbline_python_tests()
