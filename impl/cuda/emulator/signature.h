// Describes a kernel's parameters to Python, and calls it with arguments that come in 8-byte slots.
#pragma once
#include <string.h>

#include <type_traits>
#include <utility>

#include "scheduler.h"

namespace emulator {

// NumPy's letter for a kind of number, with 'i' for unsigned too. 'V' is any other type.
template <class T>
constexpr char KIND = std::is_same_v<T, bool>                                    ? 'b'
                      : std::is_integral_v<T> || std::is_enum_v<T>               ? 'i'
                      : std::is_floating_point_v<T> || std::is_same_v<T, __half> ? 'f'
                      : std::is_same_v<T, __nv_bfloat16>                         ? 'E'
                                                                                 : 'V';

// Three characters: '*' for a pointer or '=' for a value, then the kind and the size of what it holds.
template <class T> struct Parameter {
    using Held = std::remove_cv_t<std::remove_pointer_t<T>>;
    using Sized = std::conditional_t<KIND<Held> == 'V', char, Held>;
    const char passing = std::is_pointer_v<T> ? '*' : '=', kind = KIND<Held>, size = '0' + sizeof(Sized);
};

template <class T> T from_slot(const uint64_t* slot) {
    T value;
    memcpy(static_cast<void*>(&value), slot, sizeof value);
    return value;
}

template <auto kernel, class Function = decltype(kernel)> struct Described;

template <auto kernel, class... T> struct Described<kernel, void (*)(T...)> {
    template <size_t... position> static void call(const uint64_t* slots, std::index_sequence<position...>) {
        kernel(from_slot<T>(slots + position)...);
    }

    static void run(const uint64_t* slots) { call(slots, std::index_sequence_for<T...>()); }

    static Kernel with(size_t max_threads) {
        static char signature[3 * sizeof...(T) + 1];
        char* next = signature;
        size_t bytes = 0;
        ((memcpy(next, &static_cast<const Parameter<T>&>(Parameter<T>()), 3), next += 3), ...);
        ((bytes = (bytes + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T)), ...);
        return {run, signature, bytes, max_threads};
    }
};

}  // namespace emulator
