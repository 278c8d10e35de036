/* Runs kernels/attention.c, the same file on every target: custom_attention [DEVICE [TOKENS [HEADS [causal]]]] */
#include "example.h"

#include <tilewave/kernel.h>

#include <string.h>

enum { CHANNELS = 128, SAMPLED_ROWS = 40 };

typedef struct job {
    tw_plan *plan;
    tw_kernel_args args;
    int64_t tokens;
    int heads, tile;
    bool is_causal;
} job;

/* The tensors lie as (token, head, channel), as a projection leaves them. Any number of tokens up to these may run. */
static void plan_attention(tw_device *device, job *it) {
    tw_device_info info = {.struct_size = sizeof info};
    must(tw_device_get_info(device, &info));
    const int tile = it->tile = strcmp(info.arch, "sm90") == 0 ? 128 : 64;
    const tw_tensor heads = {
        TW_BF16, 3, {it->heads, it->tokens, CHANNELS}, .strides = {CHANNELS, (int64_t)it->heads * CHANNELS, 1}};
    const tw_kernel_tensor tensors[] = {
        {"Q", heads, .sizes = {[1] = "tokens"}},
        {"K", heads, .sizes = {[1] = "tokens"}},
        {"V", heads, .sizes = {[1] = "tokens"}},
        {"OUT", heads, .is_output = true, .sizes = {[1] = "tokens"}},
    };
    const tw_kernel_crew crews[] = {{"LOAD", .waves = 4}, {"MATH", .waves = tile / 16}};
    const tw_kernel_ring rings[] = {
        {"QUERIES", "LOAD MATH", .stages = 1}, {"KEYS", .route = "LOAD MATH"}, {"VALUES", .route = "LOAD MATH"}};
    const tw_kernel_sums sums[] = {{"S", "MATH", tile, tile, .joins_rows = true},
                                   {"O", "MATH", tile, .columns = CHANNELS}};
    const tw_kernel_tile tiles[] = {
        {"Q", .ring = "QUERIES", tile, CHANNELS},
        {"K", .ring = "KEYS", tile, CHANNELS},
        {"V", .ring = "VALUES", tile, CHANNELS},
        {"OUT", .sums = "O"},
    };
    const tw_kernel_product products[] = {{"SCORE", "S", "Q", "K"}, {"MIX", "O", "S", "V^T"}};
    const tw_kernel_problem problem = {
        .struct_size = sizeof problem,
        .version = TW_TILE_API_VERSION,
        .file = KERNELS "attention.c",
        .source = read_kernel(KERNELS "attention.c"),
        .tensors = tensors,
        .tensor_count = 4,
        .numbers = &(tw_kernel_number){"CAUSAL", tw_constant(it->is_causal)},
        .number_count = 1,
        .scalars = (const char *[]){"scale"},
        .scalar_count = 1,
        .sizes = &(tw_kernel_size){"tokens", 1, it->tokens},
        .size_count = 1,
        .crews = crews,
        .crew_count = 2,
        .rings = rings,
        .ring_count = 3,
        .tiles = tiles,
        .tile_count = 4,
        .sums = sums,
        .sums_count = 2,
        .products = products,
        .product_count = 2,
    };
    must(tw_kernel_plan(device, &problem, NULL, &it->plan));
}

static tw_status queue(void *context, void *stream) {
    job *it = context;
    it->args.sizes = &it->tokens;
    it->args.blocks = it->heads * (int)((it->tokens + it->tile - 1) / it->tile);
    return tw_kernel_run(it->plan, &it->args, stream);
}

/* Returns the wrong elements of one query's result. `arrays` are q, k, v and out. */
static int check_row(const job *it, const array *arrays, double scale, int64_t query, int64_t head) {
    const double *q = arrays[0].values + (query * it->heads + head) * CHANNELS;
    double mixed[CHANNELS] = {0}, total = 0;
    for (int64_t key = 0; key < (it->is_causal ? query + 1 : it->tokens); key++) {
        const int64_t at = (key * it->heads + head) * CHANNELS;
        double score = 0;
        for (int i = 0; i < CHANNELS; i++) score += scale * q[i] * arrays[1].values[at + i];
        for (int i = 0; i < CHANNELS; i++) mixed[i] += exp(score) * arrays[2].values[at + i];
        total += exp(score);
    }
    int wrong = 0; /* bf16 keeps 8 bits of each weight, and of the result; values are at most 1 */
    for (int i = 0; i < CHANNELS; i++)
        wrong += !(fabs(arrays[3].values[(query * it->heads + head) * CHANNELS + i] - mixed[i] / total) <= 1.0 / 256);
    return wrong;
}

int main(int argc, char **argv) {
    tw_device *device = open_device(argc, argv);
    job it = {.tokens = argc > 2 ? strtol(argv[2], NULL, 10) : 300,
              .heads = argc > 3 ? (int)strtol(argv[3], NULL, 10) : 2};
    if (it.tokens < 1 || it.tokens > 65536 || it.heads < 1 || it.heads > 64)
        return fputs("TOKENS must be from 1 to 65536, and HEADS from 1 to 64\n", stderr), 2;
    it.is_causal = argc > 4 && strcmp(argv[4], "causal") == 0;
    plan_attention(device, &it);
    const size_t count = (size_t)(it.tokens * it.heads * CHANNELS);
    array arrays[4];
    for (int i = 0; i < 4; i++) arrays[i] = random_array(device, TW_BF16, count);
    double scale = 0.5, seconds = 0; /* a large scale, so that a few keys dominate and the maximum moves */
    void *pointers[] = {arrays[0].data, arrays[1].data, arrays[2].data, arrays[3].data};
    it.args = (tw_kernel_args){sizeof it.args, pointers, .scalars = &scale};
    must(tw_device_time(device, queue, &it, 1, &seconds));
    printf("%.1f us, %.3g TFLOP/s\n", 1e6 * seconds,
           (it.is_causal ? 2e-12 : 4e-12) * (double)count * (double)it.tokens / seconds);
    download(&arrays[3]);

    int wrong = 0;
    for (int64_t sample = 0; sample < SAMPLED_ROWS; sample++)
        wrong += check_row(&it, arrays, scale, it.tokens - 1 - sample * 1009 % it.tokens, sample % it.heads);
    free_arrays(arrays, 4);
    tw_plan_destroy(it.plan);
    return verdict(wrong, SAMPLED_ROWS * CHANNELS);
}
