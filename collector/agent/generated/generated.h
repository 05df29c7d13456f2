/* Makes the rules and the locations of generated code, which is any code that lies in no file of
 * the loader's. A just-in-time compiler (JIT) can name its code in two ways: by Intel's JIT API
 * (jit_methods.h), or in a perf map (perf_map.h).
 *
 * A JIT puts new code where old code was. So a rule stands for an address together with what was
 * said about it, and is replaced when something else is said. The sites of the old code keep the
 * old rule's location, and with it their names. */
#pragma once

#include "../stacks/rules.h"

/* The rule for an address outside the code of the loader's modules. `latest` is the one that the
 * address had last, or NULL. Where there is no code, or no room for more rules, the result is a
 * rule that stands for all such addresses, and has ANY_GENERATED_ADDRESS in place of its own. */
struct rule *generated_rule(struct session *session, uintptr_t return_address, struct rule *latest);

/* A rule of no frame. Checking it makes the agent look for what JITs have said since the last look,
 * so it is checked once for each stack, before the stack's generated frames. It always applies. */
SHARED const struct rule generated_watch;

bool generated_still_applies(const struct rule *rule);

/* Adds the record of a generated rule's location, unless an equal one exists. Returns its id, or 0
 * if the table is full. */
uint32_t generated_location(struct session *session, const struct rule *rule);
