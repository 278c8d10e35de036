add_executable(latency latency.c)
target_link_libraries(latency PRIVATE tilewave)

add_library(bench_custom_gemm MODULE custom_gemm.c)
target_link_libraries(bench_custom_gemm PRIVATE tilewave m)
target_compile_definitions(bench_custom_gemm PRIVATE KERNELS="${PROJECT_SOURCE_DIR}/examples/kernels/")
set_target_properties(bench_custom_gemm PROPERTIES OUTPUT_NAME custom_gemm)

add_library(cost_model MODULE cost_model/estimate.c)
target_include_directories(cost_model PRIVATE ../src)
target_link_libraries(cost_model PRIVATE tilewave_cli_parts)
