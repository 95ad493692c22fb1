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

/* 2 / 3 as a sum of parts with 24, 24 bits */
static const float ge_two_thirds_parts_f32[] = {
    6.66666687e-01f, -1.98682155e-08f,
};

/* 2 / 3 as a sum of parts with 53, 53 bits */
static const double ge_two_thirds_parts_f64[] = {
    6.6666666666666663e-01, 3.7007434154171883e-17,
};

/* log((1 + s) / (1 - s)) = 2 s + 2 s^3 / 3 + s^5 P(s^2); argument in [0, 0.02944], relative error 8.5e-12 */
static const float ge_power_log_p_f32[] = {
    4.00001526e-01f, 2.85470963e-01f, 2.34193966e-01f,
};

/* log((1 + s) / (1 - s)) = 2 s + 2 s^3 / 3 + s^5 P(s^2); argument in [0, 0.02944], relative error 1.1e-20 */
static const double ge_power_log_p_f64[] = {
    4.0000000000002250e-01, 2.8571428570102031e-01, 2.2222222519519738e-01, 1.8181784399671655e-01,
    1.5386755945268446e-01, 1.3256847607262695e-01, 1.3196072188216648e-01,
};

/* atan(t) = t + t^3 P(t^2); argument in [0, 0.1716], relative error 2.1e-08 */
static const float ge_atan_p_f32[] = {
    -3.33329499e-01f, 1.99777290e-01f, -1.38778210e-01f, 8.05403739e-02f,
};

/* atan(t) = t + t^3 P(t^2); argument in [0, 0.1716], relative error 1.3e-18 */
static const double ge_atan_p_f64[] = {
    -3.3333333333333198e-01, 1.9999999999953677e-01, -1.4285714280199679e-01, 1.1111110783474722e-01,
    -9.0908977562469073e-02, 7.6920601746077011e-02, -6.6631035522068102e-02, 5.8478858713215315e-02,
    -5.0392912706015924e-02, 3.8064290600184743e-02, -1.7907004744519981e-02,
};

/* asin(t) = t + t^3 P(t^2); argument in [0, 0.25], relative error 4.9e-09 */
static const float ge_asin_p_f32[] = {
    1.66667521e-01f, 7.49531016e-02f, 4.54690233e-02f, 2.41854675e-02f, 4.21570949e-02f,
};

/* asin(t) = t + t^3 P(t^2); argument in [0, 0.25], relative error 1.5e-17 */
static const double ge_asin_p_f64[] = {
    1.6666666666665408e-01, 7.5000000003370940e-02, 4.4642856828280716e-02, 3.0381959138458963e-02,
    2.2371758022438498e-02, 1.7359705099631233e-02, 1.3885232796856139e-02, 1.2169225769533167e-02,
    6.5279259247643419e-03, 1.9528374338809044e-02, -1.6224391027311894e-02, 3.1912345946611069e-02,
};

/* log(gamma(1 + t)) = t (t - 1) P(t) / Q(t); argument in [0, 7], relative error 3.7e-08 */
static const float ge_log_gamma_p_f32[] = {
    5.77215672e-01f, 6.92375779e-01f, 2.12207854e-01f, 1.48201818e-02f, 5.59822802e-05f,
};
static const float ge_log_gamma_q_f32[] = {
    1.00000000e+00f, 1.62439525e+00f, 7.88561761e-01f, 1.22688837e-01f, 4.39891685e-03f,
};

/* log(gamma(1 + t)) = t (t - 1) P(t) / Q(t); argument in [0, 7], relative error 2.4e-16 */
static const double ge_log_gamma_p_f64[] = {
    5.7721566490153275e-01, 1.6851760526550355e+00, 1.9092121805254989e+00, 1.0664812553439966e+00,
    3.0972862682223179e-01, 4.5605560541845752e-02, 3.1034621026500178e-03, 8.0003978926892726e-05,
    4.7907653398577832e-07,
};
static const double ge_log_gamma_q_f64[] = {
    1.0000000000000000e+00, 3.3443780870134381e+00, 4.4593232198566000e+00, 3.0412410373520466e+00,
    1.1353123759175463e+00, 2.3152716270957530e-01, 2.4485956277519028e-02, 1.2000512980702791e-03,
    2.1738496671272829e-05, 8.2339460277478142e-08,
};

/* log(gamma(x)) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x; argument in [0, 0.01562], relative error 8.1e-11 */
static const float ge_stirling_p_f32[] = {
    8.33332390e-02f, -2.75982171e-03f,
};

/* log(gamma(x)) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x; argument in [0, 0.01562], relative error 9.7e-20 */
static const double ge_stirling_p_f64[] = {
    8.3333333333332454e-02, -2.7777777768036968e-03, 7.9365041849648868e-04, -5.9516983427033792e-04,
    8.3531922872487764e-04, -1.6090032242198308e-03,
};

#endif
