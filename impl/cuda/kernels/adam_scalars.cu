// Adam's coefficients and beta powers, worked out on the device so that the host never waits for their
// inputs. Storage is the dtype of the powers.
#include "adam.cuh"

__device__ inline AdamCoefficients<double> coefficients_of(double lr, double beta1, double beta2,
                                                           double power1, double power2, double epsilon,
                                                           bool hat_form, double decoupled_decay) {
    const double root = sqrt(1 - power2);
    return {beta1, 1 - beta1, beta2, 1 - beta2, lr * root / (1 - power1), hat_form ? epsilon * root : epsilon,
            1 - times(lr, decoupled_decay)};
}

// Each beta is rounded as its power is, or the bias correction would not cancel the bias.
__device__ inline Accumulator like_a_power(const double* beta) { return *beta; }

// One thread for each tensor, whose powers are row power_rows[tensor] of `powers`.
extern "C" __global__ void adam_coefficients(AdamCoefficients<double>* coefficients, int tensors,
                                             const Storage* powers, const Index* power_rows, const double* lr,
                                             const double* beta1, const double* beta2, const double* epsilon,
                                             double lr_ratio, bool hat_form, double decoupled_decay) {
    const int tensor = blockIdx.x * blockDim.x + threadIdx.x;
    if (tensor >= tensors) return;
    const Storage* own = powers + 2 * power_rows[tensor];
    coefficients[tensor] = coefficients_of(*lr * lr_ratio, like_a_power(beta1), like_a_power(beta2),
                                           load(own), load(own + 1), *epsilon, hat_form, decoupled_decay);
}

// One thread for each of the listed rows, which are distinct.
extern "C" __global__ void advance_powers(Storage* powers, const Index* power_rows, int count,
                                          const double* beta1, const double* beta2, const bool* skip) {
    const int listed = blockIdx.x * blockDim.x + threadIdx.x;
    if (listed >= count || (skip && *skip)) return;
    Storage* own = powers + 2 * power_rows[listed];
    store(own, load(own) * like_a_power(beta1));
    store(own + 1, load(own + 1) * like_a_power(beta2));
}

// One thread. A tensor that is not null replaces the number of the same name.
extern "C" __global__ void adam_raw_coefficients(
    AdamCoefficients<double>* coefficients, const Storage* lr, Storage* power1, Storage* power2,
    const Storage* beta1_tensor, const Storage* beta2_tensor, const Storage* epsilon_tensor, const bool* skip,
    double beta1, double beta2, double epsilon, bool advance) {
    if (skip && *skip) return;
    if (beta1_tensor) beta1 = load(beta1_tensor);
    if (beta2_tensor) beta2 = load(beta2_tensor);
    if (epsilon_tensor) epsilon = load(epsilon_tensor);
    *coefficients = coefficients_of(load(lr), beta1, beta2, load(power1), load(power2), epsilon, false, 0);
    if (advance) {
        store(power1, load(power1) * beta1);
        store(power2, load(power2) * beta2);
    }
}
