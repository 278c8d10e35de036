# A user's project, in the one language that LANGUAGE names.
cmake_minimum_required(VERSION 3.20)
project(client LANGUAGES ${LANGUAGE})
find_package(tilewave 0.1 REQUIRED)
set_source_files_properties(client.c PROPERTIES LANGUAGE ${LANGUAGE})

foreach(library tilewave static)
  add_executable(client_${library} client.c)
  target_link_libraries(client_${library} PRIVATE tilewave::${library})
endforeach()
