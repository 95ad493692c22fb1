/* GCC's vector types, which CUDA lacks, as a C++ template. A vector is a few neighbouring elements in the
 * registers of one thread. With it, the number formats and the math functions compile for a GPU unchanged. */
#ifndef GE_CUDA_VECTOR_TEMPLATE_H
#define GE_CUDA_VECTOR_TEMPLATE_H

#define GE_INLINE static __device__ __forceinline__
#define GE_MEMBER __device__ __forceinline__
#define GE_VECTOR(scalar, lanes) ge_vector<scalar, (lanes)>

template <int BYTES> struct ge_signed;
template <> struct ge_signed<1> { typedef int8_t type; };
template <> struct ge_signed<2> { typedef int16_t type; };
template <> struct ge_signed<4> { typedef int32_t type; };
template <> struct ge_signed<8> { typedef int64_t type; };

#define GE_LANEWISE(RESULT, value)                  \
    RESULT result;                                  \
    _Pragma("unroll") for (int i = 0; i < N; i++) { \
        result.lanes[i] = value;                    \
    }                                               \
    return result

/* Returns what one instruction of PTX makes of each lane. The two strings are its operands' constraints. */
#define GE_LANEWISE_PTX(RESULT, instruction, to, from, v)                    \
    RESULT result;                                                           \
    _Pragma("unroll") for (int i = 0; i < GE_LANES; i++)                     \
        asm(instruction " %0, %1;" : to(result.lanes[i]) : from(v.lanes[i])); \
    return result

/* As in GCC, a scalar on either side stands for every lane, and a comparison gives 0 or -1 in each. */
#define GE_OPERATOR(RESULT, op, sign)                                                                     \
    friend GE_MEMBER RESULT operator op(V a, V b) { GE_LANEWISE(RESULT, sign(a.lanes[i] op b.lanes[i])); } \
    friend GE_MEMBER RESULT operator op(V a, T b) { GE_LANEWISE(RESULT, sign(a.lanes[i] op b)); }         \
    friend GE_MEMBER RESULT operator op(T a, V b) { GE_LANEWISE(RESULT, sign(a op b.lanes[i])); }
#define GE_ARITHMETIC(op) \
    GE_OPERATOR(V, op, )  \
    template <class B> GE_MEMBER V &operator op##=(B b) { return *this = *this op b; }
#define GE_COMPARISON(op) GE_OPERATOR(Mask, op, -(int))

template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) ge_vector {
    typedef ge_vector V;
    typedef ge_vector<typename ge_signed<sizeof(T)>::type, N> Mask;
    typedef T Scalar;
    T lanes[N];

    GE_MEMBER T &operator[](int lane) { return lanes[lane]; }
    GE_MEMBER T operator[](int lane) const { return lanes[lane]; }

    /* A cast keeps the bits. */
    template <class U, int M> GE_MEMBER explicit operator ge_vector<U, M>() const {
        ge_vector<U, M> result;
        static_assert(sizeof result == sizeof lanes, "a cast between vectors keeps their size");
        memcpy(&result, this, sizeof result);
        return result;
    }

    friend GE_MEMBER V operator-(V a) { GE_LANEWISE(V, -a.lanes[i]); }
    friend GE_MEMBER V operator~(V a) { GE_LANEWISE(V, ~a.lanes[i]); }
    GE_ARITHMETIC(+) GE_ARITHMETIC(-) GE_ARITHMETIC(*) GE_ARITHMETIC(/)
    GE_ARITHMETIC(&) GE_ARITHMETIC(|) GE_ARITHMETIC(^) GE_ARITHMETIC(<<) GE_ARITHMETIC(>>)
    GE_COMPARISON(==) GE_COMPARISON(!=) GE_COMPARISON(<) GE_COMPARISON(<=) GE_COMPARISON(>) GE_COMPARISON(>=)
};

template <class R, class T, int N> GE_INLINE R ge_convert(ge_vector<T, N> v) {
    GE_LANEWISE(R, (typename R::Scalar)v.lanes[i]);
}

template <int... LANE, class T, int N>
GE_INLINE ge_vector<T, sizeof...(LANE)> ge_shuffle(ge_vector<T, N> a, ge_vector<T, N> b) {
    return {{(LANE < N ? a : b).lanes[LANE % N]...}};
}

#define __builtin_convertvector(v, RESULT) ge_convert<RESULT>(v)
#define __builtin_shufflevector(a, b, ...) ge_shuffle<__VA_ARGS__>(a, b)
#define __builtin_fma fma
#define __builtin_fmaf fmaf
#define __builtin_inff() __int_as_float(0x7F800000)
#define __builtin_inf() (double)__builtin_inff()
#define __builtin_nanf(payload) __int_as_float(0x7FC00000)

#endif
