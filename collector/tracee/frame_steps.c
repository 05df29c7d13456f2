/* Lets call_stacks.py use the agent's reader of unwind tables, on a copy of another process's. */
#include "../agent/stacks/eh_frame.h"

EXPORT void step_out_of_frame(uintptr_t start, uintptr_t end, uintptr_t header, uintptr_t address,
                              struct unwind_step *step) {
    *step = eh_frame_describe(&(struct unwind_tables){header, {{start, end}}}, address).step;
    if (step->flags & STEP_CFA_FROM_RBX) step->flags = 0; /* call_stacks.py does not follow rbx */
}
