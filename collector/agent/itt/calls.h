/* The ITT calls that the agent serves, grouped by the file that defines them. `itt_NAME` implements
 * `__itt_NAME`, and agent.so.c hands them to the host. */
#pragma once

#include "../base.h"
#include "abi.h"

struct heap;

/* names.c */
struct itt_domain *itt_domain_create(const char *name);
struct itt_string *itt_string_handle_create(const char *text);

/* heap.c */
struct heap *itt_heap_function_create(const char *function, const char *domain);
void itt_heap_allocate_begin(struct heap *heap, size_t size, int initialized);
void itt_heap_allocate_end(struct heap *heap, void **block, size_t size, int initialized);
void itt_heap_free_begin(struct heap *heap, void *block);
void itt_heap_free_end(struct heap *heap, void *block);
void itt_heap_reallocate_begin(struct heap *heap, void *block, size_t size, int initialized);
void itt_heap_reallocate_end(struct heap *heap, void *old_block, void **new_block, size_t size,
                             int initialized);

/* counters.c */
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
void itt_bind_context_metadata_to_counter(struct itt_counter *handle, size_t count,
                                          const struct itt_context *contexts);
/* These two take over the counters and contexts that a host made before the handshake. */
void itt_adopt_counters(struct itt_counter *first);
void itt_adopt_contexts(const struct itt_early_context *first);

/* spans.c */
void itt_task_begin(const struct itt_domain *domain, struct itt_id id, struct itt_id parent,
                    struct itt_string *name);
void itt_task_begin_fn(const struct itt_domain *domain, struct itt_id id, struct itt_id parent,
                       const void *function);
void itt_task_begin_ex(const struct itt_domain *domain, struct itt_clock *clock, uint64_t ticks,
                       struct itt_id id, struct itt_id parent, struct itt_string *name);
void itt_task_begin_fn_ex(const struct itt_domain *domain, struct itt_clock *clock, uint64_t ticks,
                          struct itt_id id, struct itt_id parent, const void *function);
void itt_task_end(const struct itt_domain *domain);
void itt_task_end_ex(const struct itt_domain *domain, struct itt_clock *clock, uint64_t ticks);
void itt_task_begin_overlapped(const struct itt_domain *domain, struct itt_id id,
                               struct itt_id parent, struct itt_string *name);
void itt_task_begin_overlapped_ex(const struct itt_domain *domain, struct itt_clock *clock,
                                  uint64_t ticks, struct itt_id id, struct itt_id parent,
                                  struct itt_string *name);
void itt_task_end_overlapped(const struct itt_domain *domain, struct itt_id id);
void itt_task_end_overlapped_ex(const struct itt_domain *domain, struct itt_clock *clock,
                                uint64_t ticks, struct itt_id id);
void itt_region_begin(const struct itt_domain *domain, struct itt_id id, struct itt_id parent,
                      struct itt_string *name);
void itt_region_end(const struct itt_domain *domain, struct itt_id id);
void itt_frame_begin_v3(const struct itt_domain *domain, const struct itt_id *id);
void itt_frame_end_v3(const struct itt_domain *domain, const struct itt_id *id);
void itt_frame_submit_v3(const struct itt_domain *domain, const struct itt_id *id, uint64_t start,
                         uint64_t end);
void itt_frame_begin(const struct itt_domain *domain);
void itt_frame_end(const struct itt_domain *domain);
void itt_marker_ex(const struct itt_domain *domain, struct itt_clock *clock, uint64_t ticks,
                   struct itt_id id, struct itt_string *name, int scope);
void itt_marker(const struct itt_domain *domain, struct itt_id id, struct itt_string *name,
                int scope);
int itt_event_create(const char *text, int length);
int itt_event_start(int event);
int itt_event_end(int event);

/* sync.c */
void itt_sync_create(const void *object, const char *type, const char *name, int attribute);
int itt_notify_sync_name(const void *object, const char *type, int type_length, const char *name,
                         int name_length, int attribute);
void itt_sync_rename(const void *object, const char *name);
void itt_sync_destroy(const void *object);
void itt_sync_prepare(const void *object);
void itt_sync_acquired(const void *object);
void itt_sync_cancel(const void *object);

/* ../spans/moments.c */
struct itt_clock *itt_clock_domain_create(void (*describe)(struct itt_clock_info *, void *),
                                          void *data);
void itt_clock_domain_reset(void);

/* metadata.c */
void itt_metadata_add(const struct itt_domain *domain, struct itt_id id, struct itt_string *key,
                      int type, size_t count, const void *numbers);
void itt_metadata_str_add(const struct itt_domain *domain, struct itt_id id, struct itt_string *key,
                          const char *text, size_t length);
void itt_metadata_add_with_scope(const struct itt_domain *domain, int scope, struct itt_string *key,
                                 int type, size_t count, const void *numbers);
void itt_metadata_str_add_with_scope(const struct itt_domain *domain, int scope,
                                     struct itt_string *key, const char *text, size_t length);
void itt_formatted_metadata_add(const struct itt_domain *domain, struct itt_string *format, ...);
void itt_formatted_metadata_add_overlapped(const struct itt_domain *domain, struct itt_id id,
                                           struct itt_string *format, ...);

/* histograms.c */
struct itt_histogram *itt_histogram_create(const struct itt_domain *domain, const char *name,
                                           int x_type, int y_type);
void itt_histogram_submit(const struct itt_histogram *histogram, size_t length, const void *xs,
                          const void *ys);

/* modules.c */
void itt_module_load(uintptr_t start, uintptr_t end, const char *path);
void itt_module_unload(uintptr_t start);
void itt_module_load_with_sections(const struct itt_module *object);
void itt_module_unload_with_sections(const struct itt_module *object);

/* records.c */
void itt_heap_reset_detection(unsigned mask);
void itt_heap_record(unsigned mask);
void itt_heap_record_memory_growth_begin(void);
void itt_heap_record_memory_growth_end(void);

/* ../heap/accesses.c */
void itt_memory_access(const void *address, size_t size);
void itt_heap_internal_access_begin(void);
void itt_heap_internal_access_end(void);

/* control.c */
void itt_pause(void);
void itt_resume(void);
void itt_pause_scoped(int scope);
void itt_resume_scoped(int scope);
void itt_detach(void);
void itt_enable_attach(void);
void itt_thread_set_name(const char *name);
void itt_thread_ignore(void);
int itt_thr_name_set(const char *name, int length);

/* arrays.c */
int itt_av_save(const void *data, int rank, const int *dimensions, int type, const char *path,
                int by_column);
