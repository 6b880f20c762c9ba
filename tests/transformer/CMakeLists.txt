plumbline_rank_test(transformer_test
  SOURCES block_names_test.cpp executor_test.cpp plain_model.cpp routing_test.cpp
  LINKS plumbline_transformer
  RANKS 2 4)
