/* The ITT calls that the agent serves. `itt_NAME` implements `__itt_NAME`. */
#pragma once

#include "base.h"
#include "itt_abi.h"

struct heap;

/* itt_names.c */
struct itt_domain *itt_domain_create(const char *name);
struct itt_string *itt_string_handle_create(const char *text);

/* itt_heap.c */
struct heap *itt_heap_function_create(const char *function, const char *domain);
void itt_heap_allocate_begin(struct heap *heap, size_t size, int initialized);
void itt_heap_allocate_end(struct heap *heap, void **block, size_t size, int initialized);
void itt_heap_free_begin(struct heap *heap, void *block);
void itt_heap_free_end(struct heap *heap, void *block);
void itt_heap_reallocate_begin(struct heap *heap, void *block, size_t size, int initialized);
void itt_heap_reallocate_end(struct heap *heap, void *old_block, void **new_block, size_t size,
                             int initialized);

/* itt_counters.c */
struct itt_counter *itt_counter_create(const char *name, const char *domain);
struct itt_counter *itt_counter_create_typed(const char *name, const char *domain, int type);
struct itt_counter *itt_counter_create_v3(const struct itt_domain *domain, const char *name,
                                          int type);
void itt_counter_destroy(struct itt_counter *handle);
void itt_counter_inc(struct itt_counter *handle);
void itt_counter_dec(struct itt_counter *handle);
void itt_counter_inc_delta(struct itt_counter *handle, uint64_t step);
void itt_counter_dec_delta(struct itt_counter *handle, uint64_t step);
void itt_counter_set_value(struct itt_counter *handle, const void *value);
void itt_counter_set_value_ex(struct itt_counter *handle, void *clock, uint64_t time,
                              const void *value);
void itt_counter_inc_v3(const struct itt_domain *domain, struct itt_string *name);
void itt_counter_dec_v3(const struct itt_domain *domain, struct itt_string *name);
void itt_counter_inc_delta_v3(const struct itt_domain *domain, struct itt_string *name,
                              uint64_t step);
void itt_counter_dec_delta_v3(const struct itt_domain *domain, struct itt_string *name,
                              uint64_t step);
/* Reports the counters that a host made before the handshake. */
void itt_adopt_counters(struct itt_counter *first);

/* itt_modules.c */
void itt_module_load(uintptr_t start, uintptr_t end, const char *path);
void itt_module_unload(uintptr_t start);
void itt_module_load_with_sections(const struct itt_module *object);
void itt_module_unload_with_sections(const struct itt_module *object);

/* itt_records.c */
void itt_heap_reset_detection(unsigned mask);
void itt_heap_record(unsigned mask);
void itt_heap_record_memory_growth_begin(void);
void itt_heap_record_memory_growth_end(void);

/* accesses.c */
void itt_memory_access(const void *address, size_t size);
void itt_heap_internal_access_begin(void);
void itt_heap_internal_access_end(void);

/* itt_control.c */
void itt_pause(void);
void itt_resume(void);
void itt_pause_scoped(int scope);
void itt_resume_scoped(int scope);
void itt_detach(void);
void itt_enable_attach(void);
void itt_thread_set_name(const char *name);
void itt_thread_ignore(void);
int itt_thr_name_set(const char *name, int length);

/* itt_arrays.c */
int itt_av_save(const void *data, int rank, const int *dimensions, int type, const char *path,
                int by_column);
