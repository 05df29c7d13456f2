/* Makes each of ITT's counter calls. */
#include <math.h>

#include "../annotate.h"

#define SET(c_type, itt_type, number)                                                              \
    do {                                                                                           \
        c_type value = number;                                                                     \
        __itt_counter typed =                                                                      \
            __itt_counter_create_typed(#itt_type, "typed", __itt_metadata_##itt_type);             \
        __itt_counter_set_value(typed, &value);                                                    \
        __itt_counter_inc(typed);                                                                  \
    } while (0)

static __itt_counter shared;

static void *add(void *unused) {
    for (int i = 0; i < 1000; i++) __itt_counter_inc(shared);
    return unused;
}

int main(void) {
    __itt_domain *on = __itt_domain_create("on"), *off = __itt_domain_create("off");
    __itt_string_handle *early = __itt_string_handle_create("named");
    __itt_counter early_v3 = __itt_counter_create_v3(on, "v3", __itt_metadata_s32);

    SET(uint64_t, u64, UINT64_MAX - 1);
    SET(int64_t, s64, INT64_MIN);
    SET(uint32_t, u32, UINT32_MAX);
    SET(int32_t, s32, -32);
    SET(uint16_t, u16, 65535);
    SET(int16_t, s16, -16);
    SET(float, float, 0.1f);
    SET(double, double, -2.5);

    int32_t seven = 7;
    __itt_counter_set_value_v3(early_v3, &seven);
    double not_finite = NAN;
    __itt_counter late_v3 = __itt_counter_create_v3(on, "nan", __itt_metadata_double);
    __itt_counter_set_value_ex(late_v3, NULL, 0, &not_finite);

    off->flags = 0;
    __itt_counter_dec_v3(on, early);
    __itt_counter_inc_v3(on, __itt_string_handle_create("named"));
    __itt_counter_inc_delta_v3(on, early, 10);
    __itt_counter_dec_delta_v3(on, early, 4);
    __itt_counter_inc_v3(off, early);

    __itt_counter_dec(__itt_counter_create("wrapped", NULL));

    shared = __itt_counter_create("set_between_threads", NULL);
    uint64_t five = 5;
    in_threads(3, add);
    __itt_counter_set_value(shared, &five);
    in_threads(2, add);
    __itt_counter_destroy(shared);
    return 0;
}
