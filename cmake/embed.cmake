# Writes OUTPUT, a C file that holds every file under ROOT for the run-time compiler (see src/jit/embedded.h).
file(GLOB_RECURSE names RELATIVE ${ROOT} ${ROOT}/*.c ${ROOT}/*.h)
list(SORT names)
list(LENGTH names count)
set(index 0)
foreach(name IN LISTS names)
  file(READ ${ROOT}/${name} hex HEX)
  string(APPEND everything "${name}${hex}")
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(APPEND arrays "static const unsigned char file${index}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", (const char *)file${index}},\n")
  math(EXPR index "${index} + 1")
endforeach()
string(SHA256 digest "${everything}")
file(WRITE ${OUTPUT} "#include \"jit/embedded.h\"\n${arrays}"
  "const tw_embedded_file tw_embedded_files[] = {\n${rows}    {0, 0},\n};\n"
  "const int tw_embedded_file_count = ${count};\n"
  "const char tw_embedded_digest[] = \"${digest}\";\n")
