add_executable(latency latency.c)
target_link_libraries(latency PRIVATE tilewave)
