/* The portable NVIDIA tier: sm_80 and later, with cp.async, ldmatrix and mma.sync alone. Hopper has all of those too,
 * so they are in nvidia.h, and the prelude's tw_mma holds the matrix instruction. */
#ifndef TW_ARCH_SM80_H
#define TW_ARCH_SM80_H

#if __CUDA_ARCH__ < 800
#error "Tilewave's kernels need sm_80 or later"
#endif

#include "arch/nvidia.h"

#endif
