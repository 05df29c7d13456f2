/* The part of the list of hooks that belongs to particular allocators: the functions that jemalloc,
 * tcmalloc and mimalloc offer beside the standard ones. hooks.h includes it.
 *
 * Each entry is X(name, kind, details...). allocators.c defines the hook from its kind, and the
 * details are expressions in the call's arguments, which are named a to f:
 *
 *     ALLOCATES, size          returns a new block
 *     REALLOCATES, old, size   returns a block that replaces `old`
 *     REPLACES, old, size      the same, but frees `old` even when it fails
 *     FREES                    frees the block `a`
 *     STORES, size             returns 0 and stores a new block at `a`, as posix_memalign does
 *     COPIES, source           returns a new copy of the string `source`
 *     SPECIAL                  is written out in allocators.c
 *
 * The kinds that end in _AT also give an alignment. They are mimalloc's calls that can align a
 * place inside the block instead of its start, which mi_heap_destroy has to know about. */
#pragma once

/* clang-format off */
#define JEMALLOC_HOOKS(X)                                                                          \
    X(mallocx, ALLOCATES, a)                                                                       \
    X(rallocx, REALLOCATES, a, b)                                                                  \
    X(xallocx, SPECIAL)                                                                            \
    X(dallocx, FREES)                                                                              \
    X(sdallocx, FREES)                                                                             \
    X(mallctl, SPECIAL)

#define TCMALLOC_HOOKS(X)                                                                          \
    X(tc_malloc, ALLOCATES, a)                                                                     \
    X(tc_malloc_skip_new_handler, ALLOCATES, a)                                                    \
    X(tc_calloc, ALLOCATES, saturated_product(a, b))                                               \
    X(tc_memalign, ALLOCATES, b)                                                                   \
    X(tc_posix_memalign, STORES, c)                                                                \
    X(tc_valloc, ALLOCATES, a)                                                                     \
    X(tc_pvalloc, ALLOCATES, a)                                                                    \
    X(tc_realloc, REALLOCATES, a, b)                                                               \
    X(tc_free, FREES)                                                                              \
    X(tc_free_sized, FREES)                                                                        \
    X(tc_cfree, FREES)                                                                             \
    X(cfree, FREES)                                                                                \
    TCMALLOC_OPERATORS(X, tc_new, tc_delete)                                                       \
    TCMALLOC_OPERATORS(X, tc_newarray, tc_deletearray)

#define TCMALLOC_OPERATORS(X, new, delete)                                                         \
    X(new, ALLOCATES, a)                                                                           \
    X(new##_nothrow, ALLOCATES, a)                                                                 \
    X(new##_aligned, ALLOCATES, a)                                                                 \
    X(new##_aligned_nothrow, ALLOCATES, a)                                                         \
    X(delete, FREES)                                                                               \
    X(delete##_sized, FREES)                                                                       \
    X(delete##_nothrow, FREES)                                                                     \
    X(delete##_aligned, FREES)                                                                     \
    X(delete##_sized_aligned, FREES)                                                               \
    X(delete##_aligned_nothrow, FREES)

/* Most of mimalloc's functions come in two forms: mi_NAME, and mi_heap_NAME with a heap as its
 * first argument. p to t stand for the arguments that the two share. */
#define MIMALLOC_PAIRED_HOOKS(X, mi, p, q, r, s, t)                                                \
    X(mi##malloc, ALLOCATES, p)                                                                    \
    X(mi##malloc_small, ALLOCATES, p)                                                              \
    X(mi##zalloc, ALLOCATES, p)                                                                    \
    X(mi##zalloc_small, ALLOCATES, p)                                                              \
    X(mi##calloc, ALLOCATES, saturated_product(p, q))                                              \
    X(mi##mallocn, ALLOCATES, saturated_product(p, q))                                             \
    X(mi##malloc_aligned, ALLOCATES, p)                                              \
    X(mi##malloc_aligned_at, ALLOCATES_AT, p, q)                                           \
    X(mi##zalloc_aligned, ALLOCATES, p)                                              \
    X(mi##zalloc_aligned_at, ALLOCATES_AT, p, q)                                           \
    X(mi##calloc_aligned, ALLOCATES, saturated_product(p, q))                        \
    X(mi##calloc_aligned_at, ALLOCATES_AT, saturated_product(p, q), r)                     \
    X(mi##realloc, REALLOCATES, p, q)                                                              \
    X(mi##reallocn, REALLOCATES, p, saturated_product(q, r))                                       \
    X(mi##reallocf, REPLACES, p, q)                                                                \
    X(mi##rezalloc, REALLOCATES, p, q)                                                             \
    X(mi##recalloc, REALLOCATES, p, saturated_product(q, r))                                       \
    X(mi##realloc_aligned, REALLOCATES_AT, p, q, r)                                        \
    X(mi##realloc_aligned_at, REALLOCATES_AT, p, q, r)                                     \
    X(mi##rezalloc_aligned, REALLOCATES_AT, p, q, r)                                       \
    X(mi##rezalloc_aligned_at, REALLOCATES_AT, p, q, r)                                    \
    X(mi##recalloc_aligned, REALLOCATES_AT, p, saturated_product(q, r), s)                 \
    X(mi##recalloc_aligned_at, REALLOCATES_AT, p, saturated_product(q, r), s)              \
    X(mi##strdup, COPIES, p)                                                                       \
    X(mi##strndup, COPIES, p)                                                                      \
    X(mi##realpath, COPIES, q ? 0 : p) /* given a buffer, it allocates nothing */

#define MIMALLOC_HOOKS(X)                                                                          \
    MIMALLOC_PAIRED_HOOKS(X, mi_, a, b, c, d, e)                                                   \
    MIMALLOC_PAIRED_HOOKS(X, mi_heap_, b, c, d, e, f)                                              \
    X(mi_memalign, ALLOCATES, b)                                                     \
    X(mi_aligned_alloc, ALLOCATES, b)                                                \
    X(_aligned_malloc, ALLOCATES, b)                                                 \
    X(mi_posix_memalign, STORES, c)                                                                \
    X(mi_valloc, ALLOCATES, a)                                                                     \
    X(mi_pvalloc, ALLOCATES, a)                                                                    \
    X(mi_new, ALLOCATES, a)                                                                        \
    X(mi_new_nothrow, ALLOCATES, a)                                                                \
    X(mi_new_n, ALLOCATES, saturated_product(a, b))                                                \
    X(mi_new_aligned, ALLOCATES, a)                                                  \
    X(mi_new_aligned_nothrow, ALLOCATES, a)                                          \
    X(mi_heap_alloc_new, ALLOCATES, b)                                                             \
    X(mi_heap_alloc_new_n, ALLOCATES, saturated_product(b, c))                                     \
    X(mi_new_realloc, REALLOCATES, a, b)                                                           \
    X(mi_new_reallocn, REALLOCATES, a, saturated_product(b, c))                                    \
    X(mi_reallocarray, REALLOCATES, a, saturated_product(b, c))                                    \
    X(mi_aligned_recalloc, REALLOCATES_AT, a, saturated_product(b, c), d)                  \
    X(mi_aligned_offset_recalloc, REALLOCATES_AT, a, saturated_product(b, c), d)           \
    X(reallocf, REPLACES, a, b)                                                                    \
    X(mi_mbsdup, COPIES, a)                                                                        \
    X(mi_free, FREES)                                                                              \
    X(mi_free_size, FREES)                                                                         \
    X(mi_free_aligned, FREES)                                                                      \
    X(mi_free_size_aligned, FREES)                                                                 \
    X(vfree, FREES)                                                                                \
    X(mi_cfree, SPECIAL)                                                                           \
    X(mi_expand, SPECIAL)                                                                          \
    X(mi__expand, SPECIAL)                                                                         \
    X(mi_reallocarr, SPECIAL)                                                                      \
    X(reallocarr, SPECIAL)                                                                         \
    X(mi_wcsdup, SPECIAL)                                                                          \
    X(mi_dupenv_s, SPECIAL)                                                                        \
    X(mi_heap_destroy, SPECIAL)
/* clang-format on */

#define ALLOCATOR_HOOKS(X) JEMALLOC_HOOKS(X) TCMALLOC_HOOKS(X) MIMALLOC_HOOKS(X)
