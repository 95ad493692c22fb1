/* The step of every prebuilt product, for vectors of the type that REGISTER names. */
#ifndef GE_ADD_PRODUCT_H
#define GE_ADD_PRODUCT_H

#include "prebuilt.h"
#include "vector.h"

#define splat GE_JOIN(ge_splat, REGISTER)
#define add_product GE_JOIN(ADD_PRODUCT, REGISTER)

/* sum += a * b, for a scalar a. Left to themselves, compilers move the sums between registers, or spill them. */
#if defined(__FMA__)
#define ADD_PRODUCT_f32(sum, a, b) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(splat(a)), "v"(b))
#define ADD_PRODUCT_f64(sum, a, b) __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(splat(a)), "v"(b))
#elif defined(__aarch64__)
#define ADD_PRODUCT_f32(sum, a, b) __asm__ volatile("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(sum) : "w"(a), "w"(b))
#define ADD_PRODUCT_f64(sum, a, b) __asm__ volatile("fmla %0.2d, %2.2d, %1.d[0]" : "+w"(sum) : "w"(a), "w"(b))
#else
#define ADD_PRODUCT_f32(sum, a, b) (sum = ge_fma_f32(splat(a), b, sum))
#define ADD_PRODUCT_f64(sum, a, b) (sum = ge_fma_f64(splat(a), b, sum))
#endif
#define ADD_PRODUCT_u32(sum, a, b) (sum += a * b)
#define ADD_PRODUCT_u64(sum, a, b) (sum += a * b)

#endif
