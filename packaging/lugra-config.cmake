# find_package(lugra) defines lugra::lugra, the shared library, and lugra::static.
# A host that runs scripts also links its own Lua 5.4.

if(TARGET lugra::lugra)
  return()
endif()

# REALPATH, because /lib may be a link to /usr/lib.
get_filename_component(_lugra_here "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_lugra_prefix "${_lugra_here}/../../@UP_FROM_LIBDIR@" ABSOLUTE)

add_library(lugra::lugra SHARED IMPORTED)
set_target_properties(lugra::lugra PROPERTIES
  IMPORTED_LOCATION "${_lugra_prefix}/@LIBDIR@/liblugra.so.@VERSION@"
  IMPORTED_SONAME "@SONAME@"
  INTERFACE_INCLUDE_DIRECTORIES "${_lugra_prefix}/include")

add_library(lugra::static STATIC IMPORTED)
set_target_properties(lugra::static PROPERTIES
  IMPORTED_LOCATION "${_lugra_prefix}/@LIBDIR@/liblugra.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_lugra_prefix}/include"
  INTERFACE_LINK_LIBRARIES "m;dl;pthread")

unset(_lugra_here)
unset(_lugra_prefix)
