/* harness FUNCTION: reads registers from standard input, and writes what the function makes of them.
 * functions.h, which the tests write, defines FUNCTIONS as a list of UNARY and BINARY rows. */
#include <stdio.h>
#include <string.h>

#include "arithmetic.h"
#include "complex_functions.h"
#include "erf.h"
#include "gamma.h"
#include "hyperbolic.h"
#include "integer_functions.h"
#include "power.h"
#include "trigonometry.h"

#include "functions.h"

#define RUNNER(name, In, Out, arity, ...)                 \
    static void run_##name(void) {                        \
        In in[arity];                                     \
        while (fread(in, sizeof in, 1, stdin) == 1) {     \
            Out out = name(__VA_ARGS__);                  \
            fwrite(&out, sizeof out, 1, stdout);          \
        }                                                 \
    }
#define UNARY(name, In, Out) RUNNER(name, In, Out, 1, in[0])
#define BINARY(name, In, Out) RUNNER(name, In, Out, 2, in[0], in[1])
FUNCTIONS
#undef UNARY
#undef BINARY

#define UNARY(name, In, Out) {#name, run_##name},
#define BINARY UNARY
static const struct { const char *name; void (*run)(void); } runners[] = {FUNCTIONS};

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 2 && i < sizeof runners / sizeof *runners; i++) {
        if (strcmp(runners[i].name, argv[1]) == 0) {
            runners[i].run();
            return 0;
        }
    }
    return 2;
}
