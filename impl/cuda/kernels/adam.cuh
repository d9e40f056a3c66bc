// What the kernel that works out an Adam step shares with the one that takes it.
#pragma once

#include "common.cuh"

// In the order of `adam_scalars` in ops/_rules.py.
template <class T> struct AdamCoefficients {
    T beta1, beta1_complement, beta2, beta2_complement, step_size, epsilon, shrink;
};

// A product that is never fused into an addition. The compiler could fuse differently in the vector loop and
// in the tail, and then an element's bits would depend on its address.
__device__ inline float times(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double times(double a, double b) { return __dmul_rn(a, b); }
