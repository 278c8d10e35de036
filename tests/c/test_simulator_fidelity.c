/* Holds the simulator's TMA and wgmma against a real Hopper GPU's, byte for byte, on random maps and descriptors. */
#include "core/dtype.h"
#include "core/integer.h"
#include "support/check.h"
#include "support/raw_kernel.h"

#include <string.h>

enum { LOAD, LOAD_IM2COL, STORE, MULTIPLY, MODES }; /* as in kernels/engines.c */
enum { SHARED_BYTES = 32768, BUFFER_BYTES = 1 << 20, TRIALS = 800 };

static struct side {
    raw_kernel kernel;
    raw_arguments arguments;
    unsigned char result[BUFFER_BYTES];
} sides[2];

static int pick(int low, int high) { return (int)random_between(low, high); }

static int draw_swizzle(void) { return (int[]){0, 32, 64, 128}[pick(0, 3)]; }

static tw_map_layout draw_box(int mode, int *option) {
    tw_map_layout map = {.element_bytes = 1 << pick(0, 3), .swizzle_bytes = draw_swizzle()};
    int *origin = option + 4, *tap = option + 9, chunk = 16 / map.element_bytes;
    int64_t rows = 1;
    map.is_im2col = mode == LOAD_IM2COL;
    map.rank = pick(map.is_im2col ? 3 : 1, 5);
    map.extents[0] = mode == STORE ? chunk * pick(1, 10) : pick(1, 10 * chunk);
    map.steps[0] = 1;
    map.box[0] = map.swizzle_bytes ? map.swizzle_bytes / map.element_bytes : chunk * pick(1, 6);
    origin[0] = chunk * pick(mode == STORE ? 0 : -1, (int)map.extents[0] / chunk);
    int64_t stride = tw_round_up(map.extents[0] * map.element_bytes, 16) + 16 * pick(0, 2);
    for (int axis = 1; axis < map.rank; stride *= map.extents[axis++]) {
        bool slides = map.is_im2col && axis < map.rank - 1;
        map.extents[axis] = pick(3, 7);
        map.stride_bytes[axis] = stride;
        map.steps[axis] = slides || mode == LOAD ? pick(1, 3) : 1;
        map.box[axis] = map.is_im2col ? pick(1, 64) : pick(1, map.rank > 3 ? 3 : 12);
        if (!map.is_im2col || axis == 1)
            rows *= map.is_im2col ? map.box[1] : tw_ceil_div(map.box[axis], map.steps[axis]);
        origin[axis] = pick(mode == LOAD ? -2 : 0, (int)map.extents[axis] - 1);
        if (!slides) continue;
        int lower = map.lower_corner[axis - 1] = pick(-2, 0), upper = map.upper_corner[axis - 1] = pick(-2, 1);
        origin[axis] = lower + pick(0, (int)map.extents[axis] - 1 + upper - lower) / map.steps[axis] * map.steps[axis];
        tap[axis - 1] = pick(0, 3);
    }
    option[1] = map.rank;
    option[2] = 128 * pick(0, 15);
    option[3] = (int)rows * map.box[0] * map.element_bytes;
    return map;
}

/* Any start line, and any distances between cores and slabs that keep lines whole. */
static void draw_descriptor(bool is_transposed, int *words) {
    int swizzle = draw_swizzle(), line = swizzle ? swizzle : 16;
    int start = line * pick(0, 20) + (is_transposed || !swizzle ? 0 : 32 * pick(0, swizzle / 32 - 1));
    uint32_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
    words[0] = start >> 4 | line * pick(8, 24) >> 4 << 16;
    words[1] = (int)((uint32_t)(line * pick(8, 24)) >> 4 | mode << 30);
}

static bool open_side(struct side *side, tw_device *device, const void *input) {
    static const char shared[] = "wgmma_64x32x16_f16";
    side->kernel = (raw_kernel){
        .device = device,
        .launch = {.name = "engines", .threads = 128, .cluster = 1, .shared_bytes = SHARED_BYTES + 8},
        .atoms = {{shared, {false, false}},
                  {shared, {true, false}},
                  {shared, {false, true}},
                  {shared, {true, true}},
                  {"wgmma_64x32x16_f16_rs", {false, false}}},
    };
    return CHECK_OK(tw_device_allocate(device, BUFFER_BYTES, &side->arguments.in)) &&
           CHECK_OK(tw_device_allocate(device, BUFFER_BYTES, &side->arguments.out)) &&
           CHECK_OK(tw_device_write(device, side->arguments.in, input, BUFFER_BYTES)) && raw_kernel_load(&side->kernel);
}

static tw_status encode(tw_device *device, const tw_map_layout *map, void *encoded) {
    bool must_leave = false;
    TW_TRY(tw_device_enter(device, &must_leave));
    tw_status status = device->backend->encode_map(device, map, encoded);
    tw_device_leave(device, must_leave);
    return status;
}

static bool run_side(struct side *side, const int *option, tw_map_layout map, size_t result_bytes) {
    tw_device *device = side->kernel.device;
    raw_arguments *arguments = &side->arguments;
    memcpy(arguments->option, option, sizeof arguments->option);
    memset(side->result, 0, result_bytes);
    map.base = option[0] == STORE ? arguments->out : arguments->in;
    return CHECK_OK(tw_device_write(device, arguments->out, side->result, result_bytes)) &&
           (option[0] == MULTIPLY || CHECK_OK(encode(device, &map, arguments->maps[0]))) &&
           CHECK_OK(raw_kernel_run(&side->kernel, arguments, 1, BUFFER_BYTES, BUFFER_BYTES)) &&
           CHECK_OK(tw_device_read(device, side->result, arguments->out, result_bytes));
}

static bool run_trial(int trial) {
    int option[16] = {trial % MODES};
    tw_map_layout map = {0};
    if (option[0] == MULTIPLY) {
        option[1] = pick(0, 4);
        draw_descriptor(option[1] & 1, option + 2);
        draw_descriptor(option[1] & 2, option + 4);
    } else {
        map = draw_box(option[0], option);
    }
    size_t bytes = option[0] == STORE ? BUFFER_BYTES : SHARED_BYTES;
    if (!run_side(&sides[0], option, map, bytes) || !run_side(&sides[1], option, map, bytes)) return false;
    CHECK_THAT(memcmp(sides[0].result, sides[1].result, bytes) == 0,
               "trial %d differs: mode %d, options %d %#x %#x %#x %#x, swizzle %d", trial, option[0], option[1],
               option[2], option[3], option[4], option[5], map.swizzle_bytes);
    return true;
}

int main(int count, char **words) {
    tw_device *devices[2];
    if (tw_device_open(count > 1 ? words[1] : "cuda", &devices[0]) != TW_OK) return check_skip(tw_last_error());
    if (!tw_has(&devices[0]->target, TW_HAS_WGMMA)) return check_skip("the GPU is not a Hopper");
    static uint16_t input[BUFFER_BYTES / 2]; /* integers, so that sums are exact */
    random_seed(1);
    for (int i = 0; i < TW_COUNT(input); i++) tw_dtype_store(TW_F16, input, i, pick(-100, 100));

    bool is_sound = CHECK_OK(tw_device_open("sim:sm90", &devices[1])) && open_side(&sides[0], devices[0], input) &&
                    open_side(&sides[1], devices[1], input);
    for (int trial = 0; is_sound && trial < TRIALS; trial++) is_sound = run_trial(trial);
    for (int i = 0; i < 2; i++) raw_kernel_unload(&sides[i].kernel);
    return check_finish();
}
