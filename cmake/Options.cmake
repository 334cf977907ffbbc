# Compiler settings for every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# A prebuilt Abseil links only with NDEBUG. RR_CHECK stands in for assert.
add_compile_definitions(NDEBUG)
add_compile_options(-Wall -Wextra $<$<BOOL:${REPLAYRING_WERROR}>:-Werror>)
# GCC raises this one falsely on every move of an absl::InlinedVector.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

if(REPLAYRING_SANITIZE)
  add_compile_definitions(_GLIBCXX_ASSERTIONS XXH_NO_INLINE_HINTS) # GCC cannot inline xxHash at -Og.
  add_compile_options(-fsanitize=${REPLAYRING_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${REPLAYRING_SANITIZE})
endif()
