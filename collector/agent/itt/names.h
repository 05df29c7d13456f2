/* A small number for each domain and string, which is quicker to look up than its text. */
#pragma once

#include "calls.h"

/* NULL has the number 0. */
uint32_t number_hosts_domain(const struct itt_domain *domain);
uint32_t number_hosts_string(const struct itt_string *string);

INLINE uint32_t domain_number(const struct itt_domain *domain) {
    return domain ? load_relaxed(&domain->number) ?: number_hosts_domain(domain) : 0;
}

INLINE uint32_t string_number(const struct itt_string *string) {
    return string ? load_relaxed(&string->number) ?: number_hosts_string(string) : 0;
}

/* For the legacy calls, whose text need not end at `length`. A negative one means that it does. */
struct itt_string *string_of_length(const char *text, int length);
