// Adam and AdamW over a list of tensors, in one pass over memory.
#include "adam.cuh"
#include "tensor_list.cuh"

enum Operand { PARAM, GRAD, MOMENT1, MOMENT2, MASTER, OPERANDS };

// What holds for every tensor of a launch.
struct Settings {
    double clip_factor;
    Accumulator l1, l2;
    const Index* rows;  // null if dense. Otherwise gradient row k belongs to row rows[k], or to none if -1.
    Index row_size;
};

__device__ inline Accumulator sign(Accumulator x) { return x == x ? (x > 0) - (x < 0) : x; }

template <class Grad, class State> struct AdamStep {
    Storage* param;
    const Grad* grad;
    State *moment1, *moment2;
    Accumulator* master;  // may be null
    AdamCoefficients<Accumulator> c;
    Settings settings;

    template <int N> __device__ void at(Index in_grad) {
        Index i = in_grad;
        if (settings.rows) {
            const Index row = settings.rows[in_grad / settings.row_size];
            if (row < 0) return;
            i = row * settings.row_size + in_grad % settings.row_size;
        }
        Accumulator weight[N], g[N], m[N], v[N];
        load(param + i, weight);
        load(grad + in_grad, g);
        load(moment1 + i, m);
        load(moment2 + i, v);
        if (master) {
            Accumulator exact[N];
            load(master + i, exact);
            // An element that no longer is its master rounded was written from outside. That write stands.
#pragma unroll
            for (int k = 0; k < N; ++k) {
                if (widen(narrow<Storage>(exact[k])) == weight[k]) weight[k] = exact[k];
            }
        }
#pragma unroll
        for (int k = 0; k < N; ++k) update(weight[k], adjusted(g[k], weight[k]), m[k], v[k]);
        store(param + i, weight);
        store(moment1 + i, m);
        store(moment2 + i, v);
        if (master) store(master + i, weight);
    }

    __device__ Accumulator adjusted(Accumulator g, Accumulator weight) const {
        // In double, because the factor for a huge norm underflows in float.
        if (settings.clip_factor != 1) g = times(double(g), settings.clip_factor);
        if (settings.l1 != 0) g += times(settings.l1, sign(weight));
        if (settings.l2 != 0) g += times(settings.l2, weight);
        return g;
    }

    __device__ void update(Accumulator& weight, Accumulator g, Accumulator& m, Accumulator& v) const {
        m = times(c.beta1, m) + times(c.beta1_complement, g);
        v = times(c.beta2, v) + times(times(c.beta2_complement, g), g);
        weight = times(c.shrink, weight) - times(c.step_size, m) / (sqrt(v) + c.epsilon);
    }
};

__device__ inline AdamCoefficients<Accumulator> rounded(const AdamCoefficients<double>& c) {
    using A = Accumulator;
    return {A(c.beta1),     A(c.beta1_complement), A(c.beta2), A(c.beta2_complement),
            A(c.step_size), A(c.epsilon),          A(c.shrink)};
}

template <class Grad, class State>
__device__ inline void step_chunk(const ListEntry<OPERANDS>* list, const Chunk& chunk,
                                  const AdamCoefficients<double>* coefficients, const Settings& settings) {
    const ListEntry<OPERANDS> entry = list[chunk.tensor];
    AdamStep<Grad, State> work = {
        static_cast<Storage*>(entry.operand[PARAM]),
        static_cast<const Grad*>(entry.operand[GRAD]),
        static_cast<State*>(entry.operand[MOMENT1]),
        static_cast<State*>(entry.operand[MOMENT2]),
        static_cast<Accumulator*>(entry.operand[MASTER]),
        rounded(coefficients[chunk.tensor]),
        settings,
    };
    const bool rows_hold_whole_vectors = !settings.rows || settings.row_size % VECTOR == 0;
    sweep(chunk, all_aligned(entry) && rows_hold_whole_vectors, work);
}

// `skip`, `clip_factor` and `rows` may be null. There is a row of `coefficients` for each tensor.
#define ADAM_KERNEL(name, Grad, State)                                                                   \
    extern "C" __global__ void __launch_bounds__(LIST_THREADS)                                           \
        name(const ListEntry<OPERANDS>* list, int tensors, Index chunk_size,                             \
             const AdamCoefficients<double>* coefficients, const bool* skip, const double* clip_factor,  \
             Accumulator l1, Accumulator l2, const Index* rows, Index row_size) {                        \
        if (skip && *skip) return;                                                                       \
        const Settings settings = {clip_factor ? *clip_factor : 1.0, l1, l2, rows, row_size};            \
        step_chunk<Grad, State>(list, own_chunk(list, tensors, chunk_size), coefficients, settings);     \
    }

// In half precision, merged sparse gradients are wide, and so are the moments beside master weights.
ADAM_KERNEL(adam, Storage, Storage)
ADAM_KERNEL(adam_wide_grad, Accumulator, Storage)
ADAM_KERNEL(adam_wide_state, Storage, Accumulator)
ADAM_KERNEL(adam_wide_grad_wide_state, Accumulator, Accumulator)
