# Gives tilewave::tilewave (shared), tilewave::static and tilewave::cblas.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tilewave-targets.cmake)
