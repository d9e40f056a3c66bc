#include <stddef.h>

void relu(const float *x, float *y, size_t count) {
    for (size_t i = 0; i < count; i++) y[i] = x[i] < 0 ? 0 : x[i];
}

/* Every value in y is right, so no comparison of values can see that it writes one too many. */
void relu_off_by_one(const float *x, float *y, size_t count) {
    for (size_t i = 0; i <= count; i++) y[i] = x[i] < 0 ? 0 : x[i];
}
