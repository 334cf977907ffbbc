# Looks for nvcc, and sets REPLAYRING_HAS_CUDA. Nothing of CUDA is linked: the driver is loaded at run time.

set(REPLAYRING_HAS_CUDA OFF)
if(NOT REPLAYRING_CUDA STREQUAL "OFF")
  # Not FindCUDAToolkit: it wants libraries, and that of Debian 12's CMake stops with an error on recent toolkits.
  find_program(REPLAYRING_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT PATHS ENV CUDA_PATH /usr/local/cuda
               PATH_SUFFIXES bin)
  if(REPLAYRING_NVCC)
    execute_process(COMMAND ${REPLAYRING_NVCC} --version OUTPUT_VARIABLE nvcc_version)
    string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" nvcc_version "${nvcc_version}")
    file(REAL_PATH ${REPLAYRING_NVCC} nvcc_path)
    cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
    find_path(REPLAYRING_CUDA_INCLUDE cuda.h PATHS ${nvcc_folder}/.. PATH_SUFFIXES targets/x86_64-linux/include include
              NO_DEFAULT_PATH)
  endif()
  if(REPLAYRING_CUDA_INCLUDE AND nvcc_version VERSION_GREATER_EQUAL 12)
    set(REPLAYRING_HAS_CUDA ON)
  elseif(REPLAYRING_CUDA STREQUAL "ON")
    message(FATAL_ERROR "GPU tables need nvcc 12 or later on the PATH, and its cuda.h")
  endif()
endif()

# replayring_add_fatbin(OUTPUT SOURCE) compiles the kernels for each generation of GPU, and as PTX for later ones.
function(replayring_add_fatbin output source)
  set(architectures 80 90)
  if(nvcc_version VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100 120)
  endif()
  list(TRANSFORM architectures REPLACE ".+" "--generate-code=arch=compute_\\0,code=sm_\\0")
  # A kernel that spills registers, or uses local memory at all, doesn't pass.
  set(strict --Werror=all-warnings --ptxas-options=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)
  add_custom_command(
    OUTPUT ${output}
    # Without fused multiply-adds, a return has the same bits as on the CPU.
    COMMAND ${REPLAYRING_NVCC} --fatbin --std=c++20 --expt-relaxed-constexpr --fmad=false
            --compiler-bindir=${CMAKE_CXX_COMPILER} ${architectures} --generate-code=arch=compute_80,code=compute_80
            "$<$<BOOL:${REPLAYRING_WERROR}>:${strict}>" -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
            -MD -MF ${output}.d -o ${output} ${source}
    DEPENDS ${source}
    DEPFILE ${output}.d
    COMMAND_EXPAND_LISTS
    VERBATIM)
endfunction()

# replayring_embed(TARGET FILE SYMBOL) gives the target the file's bytes. A compiler cache would not see them change if
# a C++ file included them.
function(replayring_embed target file symbol)
  set(assembly ${file}.s)
  file(CONFIGURE OUTPUT ${assembly} CONTENT [[
.section .rodata
.balign 64
.globl @symbol@
.hidden @symbol@
@symbol@: .incbin "@file@"
.section .note.GNU-stack, "", %progbits
]] @ONLY)
  add_custom_command(OUTPUT ${file}.o COMMAND ${CMAKE_CXX_COMPILER} -c ${assembly} -o ${file}.o
                     DEPENDS ${file} ${assembly} VERBATIM)
  target_sources(${target} PRIVATE ${file}.o)
endfunction()
