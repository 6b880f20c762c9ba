plumbline_python_tests()
