/* SSD's reference against a loop that shares no code with it, its messages, and its choices on an H100. */
#include "core/integer.h"
#include "support/check.h"
#include "support/ssd_trial.h"

#include <math.h>
#include <string.h>

enum { TOKENS = 400, HEADS = 4, CHANNELS = 2, GROUPS = 2, STATE = 3, HEAD_SIZE = CHANNELS * STATE };

/* One row of one head's state, over all tokens. Heads 0 and 1 read group 0. */
static void scan_row(const ssd_trial *test, int head, int channel, tw_sample *out, tw_sample *states) {
    double state[STATE];
    int row = head * CHANNELS + channel, group = head < 2 ? 0 : 1;
    for (int n = 0; n < STATE; n++) state[n] = ssd_trial_get(test, TW_SSD_INITIAL_STATES, row * STATE + n);
    for (int t = 0; t < TOKENS; t++) {
        int at = t * HEADS * CHANNELS + row;
        double dt = ssd_trial_get(test, TW_SSD_DT, t * HEADS + head) + ssd_trial_get(test, TW_SSD_DT_BIAS, head);
        double step = fmin(fmax(log(1 + exp(dt)), 0.03), 0.12), x = ssd_trial_get(test, TW_SSD_X, at);
        double y = ssd_trial_get(test, TW_SSD_D, head) * x, z = ssd_trial_get(test, TW_SSD_Z, at);
        for (int n = 0; n < STATE; n++) {
            int column = (t * GROUPS + group) * STATE + n;
            state[n] *= exp(step * ssd_trial_get(test, TW_SSD_A, head));
            state[n] += step * x * ssd_trial_get(test, TW_SSD_B, column);
            y += state[n] * ssd_trial_get(test, TW_SSD_C, column);
        }
        CHECK(fabs(out[at].value - y * z / (1 + exp(-z))) < 1e-12);
        CHECK(out[at].tolerance < 0.01); /* the values are of order one */
    }
    for (int n = 0; n < STATE; n++) CHECK(fabs(states[row * STATE + n].value - state[n]) < 1e-12);
}

static void test_reference(tw_device *cpu) {
    const unsigned features = SSD_D | SSD_GATE | SSD_DT_LIMIT | SSD_INITIAL | SSD_FINAL;
    ssd_trial test;
    ssd_trial_create("reference", cpu,
                     &(ssd_case){TW_F32, 1, TOKENS, HEADS, CHANNELS, GROUPS, STATE, .features = features}, &test);
    static tw_sample out[TOKENS * HEADS * CHANNELS], states[HEADS * HEAD_SIZE];
    for (int i = 0; i < TW_COUNT(out); i++) out[i].index = i;
    for (int i = 0; i < TW_COUNT(states); i++) states[i].index = i;
    tw_ssd_args args = ssd_trial_host_args(&test);
    CHECK_OK(tw_ssd_reference(&test.problem, &args, out, TW_COUNT(out), states, TW_COUNT(states)));
    for (int row = 0; row < HEADS * CHANNELS; row++) scan_row(&test, row / CHANNELS, row % CHANNELS, out, states);

    tw_sample outside = {.index = TW_COUNT(out)};
    CHECK_FAILS(tw_ssd_reference(&test.problem, &args, &outside, 1, NULL, 0), TW_INVALID_ARGUMENT, "outside out");
    args.length.value++;
    CHECK_FAILS(tw_ssd_reference(&test.problem, &args, out, 1, NULL, 0), TW_INVALID_ARGUMENT, "length is 401");
    ssd_trial_destroy(&test);
}

#define TENSOR(dtype, ...) tw_tensor_packed(dtype, TW_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

static tw_ssd_problem model_problem(int64_t batch, int64_t length, int64_t heads, int64_t groups) {
    tw_tensor x = TENSOR(TW_BF16, batch, length, heads, 64), b = TENSOR(TW_BF16, batch, length, groups, 128);
    return (tw_ssd_problem){sizeof(tw_ssd_problem),
                            x,
                            TENSOR(TW_BF16, batch, length, heads),
                            TENSOR(TW_F32, heads),
                            b,
                            b,
                            x,
                            .final_states = TENSOR(TW_F32, batch, heads, 64, 128)};
}

#define REFUSES(change, mention) \
    do { \
        tw_ssd_problem p = model_problem(2, 10, 6, 2); \
        tw_plan *plan = NULL; \
        change; \
        CHECK_FAILS(tw_ssd_plan(cpu, &p, NULL, &plan), TW_INVALID_ARGUMENT, mention); \
    } while (0)

static void test_messages(tw_device *cpu) {
    REFUSES(p = model_problem(2, 10, 6, 4), "b has 4 groups, which must divide x's 6 heads");
    REFUSES(p.dt = TENSOR(TW_F32, 2, 10, 5),
            "dt has shape (2, 10, 5), but must be (batch = 2, length = 10, heads = 6)");
    REFUSES(p.c = TENSOR(TW_BF16, 2, 10, 2, 64), "c has shape");
    REFUSES(p.x = TENSOR(TW_BF16, 20, 6, 64), "x has shape (20, 6, 64), but must be (batch, length, heads, head_dim)");
    REFUSES(p.d = TENSOR(TW_F32, 6, 1), "d has shape (6, 1), but must be (heads = 6) or (heads = 6, head_dim = 64)");
    REFUSES(p.b.dtype = TW_F16, "b has dtype f16, but must have x's");
    REFUSES(p.a.dtype = TW_F64, "a has dtype f64");
    REFUSES(p.out.strides[1] = 0, "out");
    REFUSES(p.final_states.extents[0] = 3, "final_states has shape (3, 6, 64, 128), but must be (batch = 2");
    REFUSES(p.cu_seqlens = TENSOR(TW_I32, 3), "with cu_seqlens it must be 1");
    REFUSES(p.write_slots = TENSOR(TW_F32, 2), "write_slots has dtype f32, but must be i32 or i64");
    REFUSES(p.read_slots = TENSOR(TW_I32, 2), "no initial_states");
    REFUSES((p.has_dt_limit = true, p.dt_min = 1), "dt_limit is (1, 0)");
    REFUSES(p.min_length = ((tw_size){11, true}), "min_length is 11");
    REFUSES(p.min_sequences.is_set = true, "no sequences axis");
}

/* The cheapest instance, without compiling it. */
static tw_choice best_choice(const tw_ssd_problem *problem) {
    tw_arena arena = {0};
    tw_task task = {.arena = &arena};
    tw_target target;
    tw_choice choices[TW_MAX_CHOICES], best = {"none", .seconds = INFINITY};
    if (CHECK_OK(tw_target_find("sm90", &target)) && CHECK_OK(tw_schema_task(&tw_ssd_schema, problem, &task))) {
        int count = tw_ssd_assess(&task, &target, (int64_t[]){task.variables[0].max, task.variables[1].max}, choices);
        for (int i = 0; i < count; i++)
            if (!choices[i].refusal && choices[i].seconds < best.seconds) best = choices[i];
    }
    tw_arena_free(&arena);
    return best;
}

static void test_choices(void) {
    tw_ssd_problem decode = model_problem(64, 1, 80, 1), few_heads = model_problem(1, 65536, 24, 1);
    CHECK(strcmp(best_choice(&decode).name, "recurrent") == 0);
    CHECK(strstr(best_choice(&few_heads).name, "_split"));

    /* A multi-kernel SSD keeps an f32 and a 16-bit state for every 256 tokens. The workspace stays under a quarter. */
    for (int64_t heads = 8; heads <= 128; heads *= 2) {
        for (int64_t length = 300; length < 300000; length = length * 3 / 2) {
            tw_ssd_problem problem = model_problem(1, length, heads, 1);
            tw_choice best = best_choice(&problem);
            int64_t state_bytes = heads * 64 * 128 * (4 + 2);
            CHECK(strncmp(best.name, "fused", 5) == 0);
            CHECK_THAT((int64_t)best.workspace_bytes <= tw_ceil_div(length, 256) * state_bytes / 4,
                       "%s needs %zu bytes at %lld x %lld", best.name, best.workspace_bytes, (long long)length,
                       (long long)heads);
        }
    }
}

int main(void) {
    tw_device *cpu;
    if (!CHECK_OK(tw_device_open("cpu", &cpu))) return check_finish();
    test_reference(cpu);
    test_messages(cpu);
    test_choices();
    return check_finish();
}
