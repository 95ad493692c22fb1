/* Written by tools/fit_polynomials.py; do not edit. The lowest power comes first. */
#ifndef GE_COEFFICIENTS_H
#define GE_COEFFICIENTS_H

/* log(2) as a sum of parts with 15, 24 bits */
static const float ge_ln2_parts_f32[] = {
    6.93145752e-01f, 1.42860677e-06f,
};

/* log(2) as a sum of parts with 41, 53 bits */
static const double ge_ln2_parts_f64[] = {
    6.9314718056011770e-01, -1.7239444525614835e-13,
};

/* log10(2) as a sum of parts with 15, 24 bits */
static const float ge_log10_2_parts_f32[] = {
    3.01025391e-01f, 4.60503907e-06f,
};

/* log10(2) as a sum of parts with 41, 53 bits */
static const double ge_log10_2_parts_f64[] = {
    3.0102999566406652e-01, -8.5323443170571066e-14,
};

/* pi / 2 as a sum of parts with 24, 24, 24 bits */
static const float ge_half_pi_parts_f32[] = {
    1.57079637e+00f, -4.37113883e-08f, -1.71512451e-15f,
};

/* pi / 2 as a sum of parts with 53, 53, 53 bits */
static const double ge_half_pi_parts_f64[] = {
    1.5707963267948966e+00, 6.1232339957367660e-17, -1.4973849048591698e-33,
};

/* exp(r) = 1 + r P(r); argument in [-0.3466, 0.3466], relative error 9.2e-08 */
static const float ge_exp_p_f32[] = {
    9.99999702e-01f, 4.99991506e-01f, 1.66676521e-01f, 4.18978371e-02f, 8.28930363e-03f,
};

/* exp(r) = 1 + r P(r); argument in [-0.3466, 0.3466], relative error 4.0e-18 */
static const double ge_exp_p_f64[] = {
    1.0000000000000000e+00, 5.0000000000000122e-01, 1.6666666666666491e-01, 4.1666666666519775e-02,
    8.3333333334468310e-03, 1.3888888945912323e-03, 1.9841269605938935e-04, 2.4801491039860047e-05,
    2.7557500122719440e-06, 2.7630904624353790e-07, 2.5026746886595545e-08,
};

/* expm1(r) = r + r^2 P(r); argument in [-0.3466, 0.3466], relative error 1.4e-08 */
static const float ge_expm1_p_f32[] = {
    4.99999970e-01f, 1.66665435e-01f, 4.16675061e-02f, 8.36653356e-03f, 1.38641824e-03f,
};

/* expm1(r) = r + r^2 P(r); argument in [-0.3466, 0.3466], relative error 1.9e-17 */
static const double ge_expm1_p_f64[] = {
    5.0000000000000056e-01, 1.6666666666666607e-01, 4.1666666666573864e-02, 8.3333333333771801e-03,
    1.3888888932276184e-03, 1.9841269746939723e-04, 2.4801504578563450e-05, 2.7557381835522268e-06,
    2.7626273129653768e-07, 2.5062094532653658e-08,
};

/* log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2); argument in [0, 0.02944], relative error 8.1e-10 */
static const float ge_log_p_f32[] = {
    6.66667759e-01f, 3.99775863e-01f, 2.98707068e-01f,
};

/* log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2); argument in [0, 0.02944], relative error 1.2e-18 */
static const double ge_log_p_f64[] = {
    6.6666666666667340e-01, 3.9999999999416880e-01, 2.8571428741958177e-01, 2.2222198612459787e-01,
    1.8183562492579636e-01, 1.5314092846470509e-01, 1.4795567732479470e-01,
};

/* log2((1 + s) / (1 - s)) = s P(s^2); argument in [0, 0.02944], relative error 4.2e-12 */
static const double ge_power_log2_p_f64[] = {
    2.8853900817900922e+00, 9.6179667333357521e-01, 5.7708358664120241e-01, 4.1167261269096639e-01,
    3.4073217120677773e-01,
};

/* 2^r = P(r); argument in [-0.5001, 0.5001], relative error 4.0e-11 */
static const double ge_power_exp2_p_f64[] = {
    9.9999999996162203e-01, 6.9314718072873838e-01, 2.4022651198751022e-01, 5.5504103527645482e-02,
    9.6180271731216727e-03, 1.3333922908773874e-03, 1.5469317216724982e-04, 1.5201889060371622e-05,
};

/* sin(r) = r + r^3 P(r^2); argument in [0, 0.7062], relative error 7.0e-09 */
static const float ge_sin_p_f32[] = {
    -1.66666478e-01f, 8.33176542e-03f, -1.94653054e-04f,
};

/* sin(r) = r + r^3 P(r^2); argument in [0, 0.7062], relative error 9.4e-18 */
static const double ge_sin_p_f64[] = {
    -1.6666666666666585e-01, 8.3333333333111877e-03, -1.9841269821153616e-04, 2.7557310805370894e-06,
    -2.5050324075696099e-08, 1.5872651188897825e-10,
};

/* cos(r) = 1 + r^2 P(r^2); argument in [0, 0.7062], relative error 2.4e-10 */
static const float ge_cos_p_f32[] = {
    -5.00000000e-01f, 4.16666344e-02f, -1.38867996e-03f, 2.43775048e-05f,
};

/* cos(r) = 1 + r^2 P(r^2); argument in [0, 0.7062], relative error 2.1e-19 */
static const double ge_cos_p_f64[] = {
    -5.0000000000000000e-01, 4.1666666666666477e-02, -1.3888888888854757e-03, 2.4801587278294522e-05,
    -2.7557311338639784e-07, 2.0875339184009435e-09, -1.1340926163107678e-11,
};

/* tanh(x) = x P(x^2) / Q(x^2); argument in [0, 60.06], relative error 1.2e-07 */
static const float ge_tanh_p_f32[] = {
    1.00000000e+00f, 1.29519150e-01f, 2.97918380e-03f, 1.17336431e-05f,
};
static const float ge_tanh_q_f32[] = {
    1.00000000e+00f, 4.62851882e-01f, 2.39308141e-02f, 2.42652066e-04f, 2.55716600e-07f,
};

/* erf(x) = x P(x^2) / Q(x^2); argument in [0, 13.14], relative error 1.6e-07 */
static const float ge_erf_p_f32[] = {
    1.12837899e+00f, 2.60763496e-01f, 5.95933683e-02f, 6.21992582e-03f, 2.34885214e-04f,
};
static const float ge_erf_q_f32[] = {
    1.00000000e+00f, 5.64424872e-01f, 1.40975133e-01f, 1.98307708e-02f, 1.57231314e-03f, 1.46103475e-05f,
};

/* log(erfc(x)) = -2 x / sqrt(pi) + x^2 P(x) / Q(x); argument in [0, 6], relative error 2.0e-16 */
static const double ge_log_erfc_p_f64[] = {
    -6.3661977236754141e-01, -8.8432329388531927e-01, -5.7974942570321519e-01, -2.1373912909385659e-01,
    -4.4322243406722202e-02, -4.2825437969292194e-03, -5.8681128398367848e-05,
};
static const double ge_log_erfc_q_f64[] = {
    1.0000000000000000e+00, 1.2276569539688622e+00, 7.4252857380840631e-01, 2.5308654670675990e-01,
    4.8813931980752547e-02, 4.3511845356201785e-03, 5.8617630424500212e-05,
};

/* erfc(x) = exp(-x^2) P(x) / Q(x); argument in [0, 10.5], relative error 9.4e-09 */
static const float ge_erfc_p_f32[] = {
    1.00000000e+00f, 1.23977149e+00f, 7.33015120e-01f, 2.29887769e-01f, 3.29366736e-02f,
};
static const float ge_erfc_q_f32[] = {
    1.00000000e+00f, 2.36815119e+00f, 2.40517807e+00f, 1.32800305e+00f, 4.07491028e-01f, 5.83780669e-02f,
};

/* erfc(x) = exp(-x^2) P(x) / Q(x); argument in [0, 27.5], relative error 8.6e-17 */
static const double ge_erfc_p_f64[] = {
    1.0000000000000000e+00, 2.1910991444921595e+00, 2.3749892098957215e+00, 1.6354885678363560e+00,
    7.8080729327177423e-01, 2.6691195061956091e-01, 6.5323574978666657e-02, 1.1074894873682095e-02,
    1.1892424939224742e-03, 6.2521828007919722e-05,
};
static const double ge_erfc_q_f64[] = {
    1.0000000000000000e+00, 3.3194783115876625e+00, 5.1206193823171571e+00, 4.8462632679344715e+00,
    3.1256972024628449e+00, 1.4407823992155007e+00, 4.8284857967157796e-01, 1.1683696061687285e-01,
    1.9685148597869673e-02, 2.1078774379643789e-03, 1.1081705481862484e-04,
};

#endif
