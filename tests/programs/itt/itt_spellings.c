/* Makes the ITT calls whose names end in A or W, for narrow and wide strings. Intel's static part
 * has those only on Windows, so this program looks them up in the agent itself. */
#include <dlfcn.h>
#include <wchar.h>

#include "../annotate.h"

#define CALL(result, name) ((result (*)())dlsym(agent, "__itt_" #name))

int main(void) {
    CHECK(__itt_get_timestamp() != __itt_timestamp_none && __itt_api_version());
    __itt_domain *plain = __itt_domain_create("größe");
    void *agent = dlopen(getenv("INTEL_LIBITTNOTIFY64"), RTLD_NOW);
    CHECK(CALL(void *, domain_createA)("größe") == plain &&
          CALL(void *, domain_createW)(L"größe") == plain);
    CHECK(CALL(void *, string_handle_createA)("宽") == CALL(void *, string_handle_createW)(L"宽"));
    allocated(CALL(void *, heap_function_createA)("get", "pool 🙂"), 0x100, 1);
    allocated(CALL(void *, heap_function_createW)(L"get", L"pool 🙂"), 0x200, 2);
    __itt_counter_inc(CALL(void *, counter_createA)("é", NULL));
    __itt_counter_inc(CALL(void *, counter_createW)(L"é", NULL));
    __itt_counter_inc(CALL(void *, counter_create_typedA)("é", NULL, __itt_metadata_u64));
    __itt_counter_inc(CALL(void *, counter_create_typedW)(L"é", NULL, __itt_metadata_u64));
    CALL(void, module_loadA)(0x1000L, 0x2000L, "narrow");
    CALL(void, module_loadW)(0x3000L, 0x4000L, L"wide \xd800");
    CALL(void, thread_set_nameA)("narrow");
    CALL(void, thread_set_nameW)(L"wide");
    int values[] = {1, 2}, length = 2;
    CHECK(CALL(int, av_saveA)(values, 1, &length, __itt_e_int32, "narrow.csv", 0) == 0);
    CHECK(CALL(int, av_saveW)(values, 1, &length, __itt_e_int32, L"宽.csv", 0) == 0);
    CHECK(CALL(int, av_saveW)(values, 1, &length, __itt_e_int32, NULL, 0) == -1);
    return 0;
}
