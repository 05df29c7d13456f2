/* Makes two tasks, using only calls that even old versions of Intel's static part have. One name is
 * created before the static part has loaded the agent, and one after. */
#include <ittnotify.h>

int main(void) {
    __itt_domain *domain = __itt_domain_create("old");
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("early"));
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("late"));
    __itt_task_end(domain);
    __itt_task_end(domain);
    return 0;
}
