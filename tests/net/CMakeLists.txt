troupe_test(net_test SOURCES gate_test.cpp LINK troupe_net)
