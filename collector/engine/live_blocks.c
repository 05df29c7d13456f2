#include "live_blocks.h"

#include "holdings.h"
#include "sample_scan.h"

enum { EVENTS_BETWEEN_SHARDS = 1 << 14 };

bool live_blocks_visit(struct merge *merge, block_visitor *visit, void *context) {
    if (!merge->segment) return false;
    struct ledger *ledger = merge->ledger;
    if (ledger->is_sampled) return visit_samples(merge, visit, context);
    for (const struct shard *shard = ledger->blocks.shards; shard < ledger->blocks.shards + SHARDS;
         shard++) {
        for (const struct block *at = shard->slots; at < shard->slots + shard->capacity; at++)
            if (at->address)
                visit(context, &(struct live_block){at->address, at->size, at->stamp, 1, at->site,
                                                    at->heap, !is_unverified(ledger, at)});
        /* A large table takes long to walk, and the target must not wait for that. */
        if (shard->count > EVENTS_BETWEEN_SHARDS) merge_drain(merge, EVENTS_BETWEEN_SHARDS);
    }
    return true;
}
