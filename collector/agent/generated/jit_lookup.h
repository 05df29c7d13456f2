/* Looks up addresses among the methods that were reported through Intel's JIT API. Only the names
 * of those that are met on a stack are copied to the segment. */
#pragma once

#include "../session.h"

/* Looks among the loaded modules for the library that keeps the methods (jit_methods.h). */
void jit_find_library(void);

/* Counts the methods' loads and unloads. */
uint32_t jit_changes(void);

/* A hash of the functions, files and lines at the address, or 0 if no method is there. */
uint64_t jit_method_hash(uintptr_t address);

/* The same as a name in the segment, in the form that location_record's `method` has. 0 if there is
 * no method, or no room. */
uint32_t jit_method_name(struct session *session, uintptr_t address);
