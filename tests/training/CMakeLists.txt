plumbline_rank_test(trainer_test SOURCES trainer_test.cpp LINKS plumbline_training RANKS 2 4 8)
plumbline_unit_test(training_test SOURCES exchange_plan_test.cpp LINKS plumbline_training)
