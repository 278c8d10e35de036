/* The flags of MIOpenDriver's norms, softmax and pooling, with its defaults. */
#include "input/miopen.h"

#include <string.h>

/* clang-format off */
#define STEERING {'i', "iter"}, {'V', "verify"}, {'t', "time"}, {'w', "wall"}, {0}

static const driver_flag bnorm_flags[] = {
    {'F', "forw", "0"}, {'b', "back", "0"}, {'n', "batchsize", "32"}, {'c', "in_channels", "3"}, {'D', "in_d", "0"},
    {'H', "in_h", "32"}, {'W', "in_w", "32"}, {'L', "layout", "NCHW"}, {'A', "alpha", "1"}, {'B', "beta", "0"},
    {'m', "mode", "0"}, {'s', "save", "0"}, {'r', "run", "0"}, {'P', "printconv"}, STEERING,
};
static const driver_flag group_flags[] = {
    {'F', "forw", "1"}, {'n', "batchsize", "32"}, {'c', "in_channels", "32"}, {'D', "in_d", "14"}, {'H', "in_h", "14"},
    {'W', "in_w", "14"}, {'e', "eps", "1e-5"}, {'g', "num_groups", "4"}, {'m', "mode", "0"}, STEERING,
};
static const driver_flag layer_flags[] = {
    {'F', "forw", "1"}, {'X', "input", "100x3x32x32"}, {'e', "eps", "1e-5"}, {'o', "normalized_dim", "3"},
    {'m', "mode", "0"}, STEERING,
};
static const driver_flag rms_flags[] = {
    {'F', "forw", "0"}, {'X', "input", "100x3x32x32"}, {'e', "eps", "1e-5"}, {'m', "mode", "5"}, STEERING,
};
static const driver_flag softmax_flags[] = {
    {'F', "forw", "0"}, {'n', "batchsize", "100"}, {'c', "in_channels", "3"}, {'H', "in_h", "32"}, {'W', "in_w", "32"},
    {'A', "alpha", "1"}, {'B', "beta", "0"}, {'a', "algorithm", "1"}, {'m', "mode", "1"}, STEERING,
};
static const driver_flag pool_flags[] = {
    {'F', "forw", "0"}, {'W', "input", "100x3x32x32"}, {'D', "dinput", ""}, {'O', "output", ""}, {'H', "doutput", ""},
    {'Z', "win_d", "3"}, {'y', "win_h", "3"}, {'x', "win_w", "3"}, {'s', "pool_stride_d", "1"},
    {'v', "pool_stride_h", "1"}, {'u', "pool_stride_w", "1"}, {'o', "pad_d", "0"}, {'p', "pad_h", "0"},
    {'q', "pad_w", "0"}, {'r', "pad_val", "0"}, {'m', "mode", "max"}, {'z', "pad_mode", "default"},
    {'I', "index_type"}, {'M', "index_position"}, {'P', "print"}, {'j', "in_data"}, {'k', "out_data"},
    {'l', "dump_root"}, STEERING,
};
/* clang-format on */

/* One direction of one line. */
typedef struct request {
    const char *const *line;
    bool is_backward, has_f32_weights;
    cli_words *ours;
} request;

static tw_status read_choice(const request *r, char letter, int64_t least, int64_t most, int64_t *choice) {
    TRY(read_integers(r->line, (char[]){letter, 0}, least, choice));
    return *choice <= most ? TW_OK : fail("-%c: %s is over %d", letter, r->line[(int)letter], (int)most);
}

/* From -n, -c, -D if it is there and not zero, -H and -W. With `is_flat`, all but the first are one axis. */
static tw_status add_shape(const request *r, bool is_flat) {
    int64_t shape[5], depth = 0;
    if (r->line['D']) TRY(read_integers(r->line, "D", 0, &depth));
    TRY(read_integers(r->line, depth ? "ncDHW" : "ncHW", 0, shape));
    int rank = depth ? 5 : 4;
    for (; is_flat && rank > 2; rank--) shape[rank - 2] = saturating_product(shape[rank - 2], shape[rank - 1]);
    add_flag(r->ours, "shape", shape, rank);
    return TW_OK;
}

/* "8x3x32x32", then perhaps a comma and either a layout or strides. The strides are x's. */
static tw_status read_tensor(const request *r, char letter, const char *x, cli_value *shape, bool *is_channels_last) {
    char *rest = keep_text("%s", r->line[(int)letter]);
    if (parse_value(&(cli_field){.kind = LIST}, strsep(&rest, ","), shape))
        return fail("-%c: %s", letter, failure_message(BAD_INPUT));
    *is_channels_last = false;
    if (!rest || is_spelling_of(rest, "nchw|ncdhw")) return TW_OK;
    if ((*is_channels_last = is_spelling_of(rest, "nhwc|ndhwc"))) return TW_OK;
    cli_value strides;
    if (parse_value(&(cli_field){.kind = LIST}, rest, &strides))
        return fail("-%c: %s", letter, failure_message(BAD_INPUT));
    *is_channels_last = strides.count > 2 && strides.list[1] == 1 && strides.list[strides.count - 1] > 1;
    add_word(r->ours, keep_text("--strides=%s=%s", x, rest));
    return TW_OK;
}

static void add_weights(const request *r, bool has_weights) {
    if (!has_weights && !r->is_backward) add_word(r->ours, "--dtypes=weight=none,bias=none");
    if (!has_weights && r->is_backward) add_word(r->ours, "--dtypes=weight=none,dweight=none,dbias=none");
    if (r->line['e']) add_word(r->ours, keep_text("--eps=%s", r->line['e']));
    if (r->line['e'] && !r->is_backward) add_word(r->ours, "--saves");
}

static tw_status add_batch_norm(const request *r) {
    int64_t is_spatial, direction, saves, runs;
    TRY(read_choice(r, 'm', 0, 1, &is_spatial));
    TRY(read_choice(r, 'F', 0, 2, &direction));
    TRY(read_choice(r, 's', 0, 1, &saves));
    TRY(read_choice(r, 'r', 0, 1, &runs));
    add_word(r->ours, "--op=batch");
    add_word(r->ours, keep_text("--layout=%s", r->line['L']));
    if (r->has_f32_weights) add_word(r->ours, r->is_backward ? "--weight-dtype=f32" : "--dtypes=weight=f32,bias=f32");
    if (!r->is_backward && direction == 2 && runs) add_word(r->ours, "--given");
    if (!r->is_backward && direction == 1 && runs) add_word(r->ours, "--running");
    if (!r->is_backward && direction == 1 && saves) add_word(r->ours, "--saves");
    return add_shape(r, !is_spatial);
}

static tw_status add_group_norm(const request *r) {
    int64_t has_weights, groups;
    TRY(read_choice(r, 'm', 0, 1, &has_weights));
    TRY(read_integers(r->line, "g", 1, &groups));
    add_word(r->ours, "--op=group");
    add_word(r->ours, "--layout=nchw");
    add_flag(r->ours, "groups", &groups, 1);
    add_weights(r, has_weights);
    return add_shape(r, false);
}

static tw_status add_layer_norm(const request *r) {
    const bool is_rms = !r->line['o'];
    cli_value shape;
    bool is_channels_last;
    int64_t mode, first = 0, axes[TW_MAX_RANK];
    TRY(read_tensor(r, 'X', "x", &shape, &is_channels_last));
    TRY(read_choice(r, 'm', is_rms ? 5 : 0, is_rms ? 6 : 1, &mode));
    if (is_channels_last && !strpbrk(strchr(r->line['X'], ','), "0123456789"))
        return set_failure("--input %s has no counterpart here; give its strides", r->line['X']), NO_COUNTERPART;
    if (!is_rms) TRY(read_choice(r, 'o', 0, shape.count - 1, &first));
    int count = 0;
    for (int64_t axis = is_rms ? shape.count - 1 : first; axis < shape.count; axis++) axes[count++] = axis;
    add_word(r->ours, is_rms ? "--op=rms" : "--op=layer");
    add_flag(r->ours, "shape", shape.list, shape.count);
    add_flag(r->ours, "axes", axes, count);
    add_weights(r, mode == 1 || mode == 6);
    return TW_OK;
}

static tw_status add_softmax(const request *r) {
    int64_t algorithm, is_by_channel;
    TRY(read_choice(r, 'a', 0, 2, &algorithm));
    TRY(read_choice(r, 'm', 0, 1, &is_by_channel));
    add_word(r->ours, "--axis=1");
    if (algorithm == 2) add_word(r->ours, "--log");
    return add_shape(r, !is_by_channel);
}

static tw_status add_pool(const request *r) {
    static const char *const names[] = {"filter", "stride", "pad"}, *const letters[] = {"Zyx", "svu", "opq"};
    const char *mode = r->line['m'];
    cli_value shape;
    bool is_channels_last;
    TRY(read_tensor(r, 'W', r->is_backward ? "out" : "x", &shape, &is_channels_last));
    const int rank = shape.count - 2;
    if (rank != 2 && rank != 3) return fail("--input has %d axes, but must have 4 or 5", shape.count);
    if (!is_spelling_of(mode, "max|avg|avg_in")) return fail("-m: '%s' is not max, avg or avg_in", mode);
    add_word(r->ours, is_spelling_of(mode, "max") ? "--op=max" : "--op=average");
    if (is_spelling_of(mode, "avg")) add_word(r->ours, "--excludes-pad");
    add_word(r->ours, is_channels_last ? "--layout=nhwc" : "--layout=nchw");
    add_flag(r->ours, "n", &shape.list[0], 1);
    add_flag(r->ours, "c", &shape.list[1], 1);
    add_flag(r->ours, "size", &shape.list[2], rank);
    for (int i = 0; i < COUNT(names); i++) {
        int64_t values[TW_MAX_SPATIAL_RANK];
        TRY(read_integers(r->line, letters[i] + 3 - rank, i < 2, values));
        add_flag(r->ours, names[i], values, rank);
    }
    return TW_OK;
}

typedef struct layer {
    const char *name, *operation;
    const driver_flag *flags;
    const char *fixed;
    tw_status (*add)(const request *r);
} layer;

static const layer layers[] = {
    {"bnorm", "norm", bnorm_flags, "AB", add_batch_norm},     {"groupnorm", "norm", group_flags, "", add_group_norm},
    {"layernorm", "norm", layer_flags, "", add_layer_norm},   {"t5layernorm", "norm", rms_flags, "", add_layer_norm},
    {"softmax", "softmax", softmax_flags, "AB", add_softmax}, {"pool", "pool", pool_flags, "DOHrz", add_pool},
};

/* A name ends in its type, and then in that of the weights if it differs. */
static const layer *find_layer(const char *name, const char **dtype, bool *has_f32_weights) {
    static const char *const endings[] = {"", "fp16", "bfp16", "fp16fp32", "bfp16fp32"};
    static const char *const dtypes[] = {"f32", "f16", "bf16", "f16", "bf16"};
    for (const layer *each = layers; each < layers + COUNT(layers); each++) {
        for (int i = 0; i < (each == layers ? 5 : 3) && strncmp(name, each->name, strlen(each->name)) == 0; i++)
            if (strcmp(name + strlen(each->name), endings[i]) == 0)
                return *dtype = dtypes[i], *has_f32_weights = i > 2, each;
    }
    return NULL;
}

bool is_miopen_layer(const char *name) { return find_layer(name, &(const char *){NULL}, &(bool){false}) != NULL; }

tw_status translate_miopen_layer(cli_words given, cli_words *ours) {
    const char *dtype = NULL;
    driver_line line = {0};
    cli_words others = {0};
    request r = {line};
    const layer *which = find_layer(given.items[0], &dtype, &r.has_f32_weights);
    int64_t forward, backward;
    TRY(read_driver_line(which->flags, which->fixed, given, line, &others));
    TRY(read_choice(&r, 'F', 0, 2, &forward));
    if (line['b']) {
        TRY(read_choice(&r, 'b', 0, 1, &backward));
        if (!forward && !backward) line['F'] = "1", forward = 1;
    } else {
        backward = forward != 1, forward = forward != 2;
    }
    for (int direction = !forward; direction <= backward; direction++, ours++) {
        r.is_backward = direction, r.ours = ours;
        add_word(ours, keep_text("%s%s", which->operation, direction ? "_backward" : ""));
        add_word(ours, keep_text("--dtype=%s", dtype));
        if (forward && backward) add_word(ours, direction ? "--name=bwd" : "--name=fwd");
        TRY(which->add(&r));
        for (int i = 0; i < others.count; i++) add_word(ours, others.items[i]);
    }
    return TW_OK;
}
