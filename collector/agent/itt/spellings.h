/* The list of the ITT calls that have an A and a W form. Each entry gives the result's type, the
 * name, and two macros. The first makes the parameters from the type of a character. The second
 * makes the arguments from a function that converts a text. */
#pragma once

#include "calls.h"

#define ONE_TEXT(Char) (const Char *text)
#define PASS_ONE_TEXT(convert) (convert(text))
#define TWO_TEXTS(Char) (const Char *name, const Char *domain)
#define PASS_TWO_TEXTS(convert) (convert(name), convert(domain))
#define TYPED(Char) (const Char *name, const Char *domain, int type)
#define PASS_TYPED(convert) (convert(name), convert(domain), type)
#define RANGE(Char) (uintptr_t start, uintptr_t end, const Char *path)
#define PASS_RANGE(convert) (start, end, convert(path))
#define ARRAY(Char)                                                                                \
    (const void *data, int rank, const int *dimensions, int type, const Char *path, int order)
#define PASS_ARRAY(convert) (data, rank, dimensions, type, convert(path), order)

#define ITT_SPELLINGS(CALL)                                                                        \
    CALL(struct itt_domain *, domain_create, ONE_TEXT, PASS_ONE_TEXT)                              \
    CALL(struct itt_string *, string_handle_create, ONE_TEXT, PASS_ONE_TEXT)                       \
    CALL(void, thread_set_name, ONE_TEXT, PASS_ONE_TEXT)                                           \
    CALL(struct heap *, heap_function_create, TWO_TEXTS, PASS_TWO_TEXTS)                           \
    CALL(struct itt_counter *, counter_create, TWO_TEXTS, PASS_TWO_TEXTS)                          \
    CALL(struct itt_counter *, counter_create_typed, TYPED, PASS_TYPED)                            \
    CALL(void, module_load, RANGE, PASS_RANGE)                                                     \
    CALL(int, av_save, ARRAY, PASS_ARRAY)

#define DECLARE_SPELLINGS(result, name, PARAMETERS, ARGUMENTS)                                     \
    EXPORT result __itt_##name##A PARAMETERS(char);                                                \
    EXPORT result __itt_##name##W PARAMETERS(wchar_t);

ITT_SPELLINGS(DECLARE_SPELLINGS)
