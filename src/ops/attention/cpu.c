/* Shares attention out among threads. An item is a few panels of one key head of one sequence. The gradient takes such
 * a head whole, in five products, if that keeps the threads busy; else items own either rows or keys, which takes
 * seven. */
#include "ops/attention/cpu.h"

#include "core/integer.h"
#include "cpu/threads.h"

enum { ITEMS_EACH = 4, OWNED_KEYS = 8 * TW_STEP, MOST_WHOLE_BYTES = 16 << 20 /* of a thread's dk and dv */ };

typedef struct job {
    const tw_attention *attention;
    int max_workers;
    int64_t pitch, owned_keys, worker_floats;
} job;

typedef enum share { ROWS, KEYS, WHOLE_HEADS } share;

typedef struct run {
    const job *job;
    tw_attention_call call;
    float *memory;
    share share;
    int64_t size;         /* of an item, in rows or keys */
    int64_t *first_items; /* of each sequence from -1, and then their count */
} run;

static float *take(float *memory, int64_t *used, int64_t floats) {
    *used += tw_round_up(floats, TW_LINE_FLOATS);
    return memory ? memory + *used - tw_round_up(floats, TW_LINE_FLOATS) : NULL;
}

/* Returns the floats that an attender needs. With NULL, it only counts. */
static int64_t lay_out(const job *j, float *memory, tw_attender *it) {
    const int64_t panel = TW_PANEL * j->pitch, scores = (int64_t)TW_STEP * TW_PANEL,
                  is_backward = j->attention->is_backward;
    int64_t used = 0;
    it->pitch = j->pitch;
    it->scores = (tw_scores){.attention = j->attention};
    it->scores.logits = take(memory, &used, scores), it->scores.mask = take(memory, &used, scores);
    if (is_backward) it->scores.pulls = take(memory, &used, scores), it->scores.slopes = take(memory, &used, scores);
    it->k = take(memory, &used, TW_STEP * j->pitch), it->v = take(memory, &used, TW_STEP * j->pitch);
    it->spare = take(memory, &used, tw_max(panel, scores));
    for (tw_panel *each = it->panels; each < it->panels + tw_panels_at_once(j->attention); each++) {
        each->q = take(memory, &used, panel), each->q_lanes = take(memory, &used, panel);
        each->sums = take(memory, &used, panel);
        each->dout = take(memory, &used, is_backward * panel),
        each->dout_lanes = take(memory, &used, is_backward * panel);
    }
    it->dk = take(memory, &used, j->owned_keys * j->pitch), it->dv = take(memory, &used, j->owned_keys * j->pitch);
    return used;
}

static int64_t group_of(const tw_attention *attention) { return attention->heads / attention->kv_heads; }

static int64_t items_of_head(const run *r, const tw_sequence *sequence) {
    if (r->share == WHOLE_HEADS) return sequence->queries.count || sequence->keys.count;
    return tw_ceil_div(r->share == KEYS ? sequence->keys.count : sequence->queries.count * group_of(r->job->attention),
                       r->size);
}

static int64_t count_items(run *r, share by, int64_t size) {
    r->share = by, r->size = size, r->first_items[0] = 0;
    for (int64_t i = 0; i < r->call.sequences + 2; i++) {
        const tw_sequence sequence = tw_sequence_at(&r->call, i - 1);
        r->first_items[i + 1] = r->first_items[i] + items_of_head(r, &sequence) * r->job->attention->kv_heads;
    }
    return r->first_items[r->call.sequences + 2];
}

static void run_item(void *context, int64_t item, int worker) {
    const run *r = context;
    int64_t place = 0;
    for (int64_t last = r->call.sequences + 1; place < last;) {
        const int64_t middle = last - (last - place) / 2;
        if (r->first_items[middle] <= item)
            place = middle;
        else
            last = middle - 1;
    }
    tw_attender it;
    lay_out(r->job, r->memory + worker * r->job->worker_floats, &it);
    it.call = &r->call, it.sequence = tw_sequence_at(&r->call, place - 1), it.group = group_of(r->job->attention);
    const int64_t items = items_of_head(r, &it.sequence), within = item - r->first_items[place];
    it.kv_head = within / items;

    /* Under a causal mask, the longest go first. */
    const int64_t first = (r->share == KEYS ? within % items : items - 1 - within % items) * r->size;
    tw_interval rows = {0, it.sequence.queries.count * it.group}, keys = {0, it.sequence.keys.count};
    if (r->share == ROWS) rows = (tw_interval){first, tw_min(first + r->size, rows.end)};
    if (r->share == KEYS) keys = (tw_interval){first, tw_min(first + r->size, keys.end)};
    if (r->job->attention->is_backward)
        tw_attend_backward(&it, rows, keys, r->share != KEYS, r->share != ROWS);
    else
        tw_attend(&it, rows);
}

/* Items are as large as leave each worker its `quota`. */
static void run_in_pieces(run *r, share by, int64_t most, int64_t least, int64_t quota) {
    const int64_t workers = tw_cpu_workers(r->job->max_workers);
    int64_t count = count_items(r, by, most);
    while (workers > 1 && count < quota * workers && r->size > least) count = count_items(r, by, r->size / 2);
    tw_cpu_parallel_for(count, r->job->max_workers, run_item, r);
}

static void sum_sink(void *call, int64_t head, int worker) {
    (void)worker;
    tw_sum_sink_gradient(call, head);
}

static void run_job(const void *state, const tw_call *call) {
    const job *j = state;
    run r = {j, tw_attention_open(j->attention, call), .memory = call->workspace};
    r.first_items = (int64_t *)(r.memory + j->max_workers * j->worker_floats);
    const int64_t workers = tw_cpu_workers(j->max_workers);
    const int64_t heads =
        j->attention->is_backward && r.call.kv_length <= j->owned_keys ? count_items(&r, WHOLE_HEADS, 0) : 0;
    if (heads && 5 * tw_round_up(heads, workers) <= 7 * heads) {
        tw_cpu_parallel_for(heads, j->max_workers, run_item, &r);
    } else if (!j->attention->is_backward && r.call.q_length * group_of(j->attention) <= TW_FEW_ROWS) {
        run_in_pieces(&r, ROWS, TW_FEW_ROWS, 1, 1); /* each piece reads all keys again, so only idle workers get one */
    } else {
        run_in_pieces(&r, ROWS, tw_panels_at_once(j->attention) * TW_PANEL, TW_PANEL, ITEMS_EACH);
        if (j->attention->is_backward) run_in_pieces(&r, KEYS, OWNED_KEYS, TW_STEP, ITEMS_EACH);
    }
    if (r.call.data[TW_ATTENTION_DSINKS]) tw_cpu_parallel_for(j->attention->heads, j->max_workers, sum_sink, &r.call);
}

tw_status tw_attention_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *cpu_job) {
    const tw_attention *attention = task->detail;
    job *j = TW_NEW(task->arena, job, 1);
    if (!j) return task->arena->status;
    const int64_t keys = tw_term_planned(attention->kv_length);
    const int64_t lines = tw_ceil_div(tw_max(attention->head_dim, attention->v_head_dim), TW_LINE_FLOATS);
    *j =
        (job){attention, max_threads, .pitch = (lines | 1) * TW_LINE_FLOATS}; /* odd, so that rows use all cache sets */
    if (attention->is_backward)
        j->owned_keys = 2 * keys * j->pitch * (int64_t)sizeof(float) <= MOST_WHOLE_BYTES ? keys : OWNED_KEYS;
    j->worker_floats = lay_out(j, NULL, &(tw_attender){.panel_count = 0});
    const size_t table_bytes = sizeof(int64_t) * (size_t)(tw_term_planned(attention->sequences) + 3);
    *cpu_job = (tw_cpu_job){"panels", (size_t)(max_threads * j->worker_floats) * sizeof(float) + table_bytes, j,
                            .run = run_job};
    return TW_OK;
}
