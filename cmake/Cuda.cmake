# Looks for nvcc, and sets REPLAYRING_HAS_CUDA. Nothing of CUDA is linked: the driver is loaded at run time.

set(REPLAYRING_HAS_CUDA OFF)
if(NOT REPLAYRING_CUDA STREQUAL "OFF")
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    set(REPLAYRING_HAS_CUDA ON)
  elseif(REPLAYRING_CUDA STREQUAL "ON")
    message(FATAL_ERROR "GPU tables need nvcc 12 or later on the PATH")
  endif()
endif()

# replayring_add_fatbin(OUTPUT SOURCE) compiles the kernels for each generation of GPU, and as PTX for later ones.
function(replayring_add_fatbin output source)
  set(architectures 80 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100 120)
  endif()
  list(TRANSFORM architectures REPLACE ".+" "--generate-code=arch=compute_\\0,code=sm_\\0")
  # A kernel that spills registers, or uses local memory at all, doesn't pass.
  set(strict --Werror=all-warnings --ptxas-options=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)
  add_custom_command(
    OUTPUT ${output}
    # Without fused multiply-adds, a return has the same bits as on the CPU.
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --fatbin --std=c++20 --expt-relaxed-constexpr --fmad=false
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
