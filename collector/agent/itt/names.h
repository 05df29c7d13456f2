/* Gives each ITT domain and string a small number, which is quicker to look up than its text. Equal
 * texts get equal numbers, and NULL has the number 0. */
#pragma once

#include "calls.h"

/* These two number a handle that a static part made before the handshake. */
uint32_t number_hosts_domain(const struct itt_domain *domain);
uint32_t number_hosts_string(const struct itt_string *string);

INLINE uint32_t domain_number(const struct itt_domain *domain) {
    return domain ? load_relaxed(&domain->number) ?: number_hosts_domain(domain) : 0;
}

INLINE uint32_t string_number(const struct itt_string *string) {
    return string ? load_relaxed(&string->number) ?: number_hosts_string(string) : 0;
}

/* Makes a string from the first `length` bytes of a text, as ITT's legacy calls give it. A negative
 * length means the whole text. */
struct itt_string *string_of_length(const char *text, int length);
