/* The flags of MIOpenDriver's convolutions, with its defaults. */
#include "input/miopen.h"

#include <string.h>

static const driver_flag driver_flags[] = {
    {'n', "batchsize", "100"},
    {'c', "in_channels", "3"},
    {'k', "out_channels", "32"},
    {'!', "in_d", "32"},
    {'H', "in_h", "32"},
    {'W', "in_w", "32"},
    {'@', "fil_d", "3"},
    {'y', "fil_h", "3"},
    {'x', "fil_w", "3"},
    {'#', "conv_stride_d", "1"},
    {'u', "conv_stride_h", "1"},
    {'v', "conv_stride_w", "1"},
    {'$', "pad_d", "0"},
    {'p', "pad_h", "0"},
    {'q', "pad_w", "0"},
    {'^', "dilation_d", "1"},
    {'l', "dilation_h", "1"},
    {'j', "dilation_w", "1"},
    {'%', "trans_output_pad_d", "0"},
    {'Y', "trans_output_pad_h", "0"},
    {'X', "trans_output_pad_w", "0"},
    {'I', "in_layout", "NCHW"},
    {'f', "fil_layout", "NCHW"},
    {'O', "out_layout", "NCHW"},
    {'U', "in_cast_type", "-1"},
    {'R', "wei_cast_type", "-1"},
    {'T', "out_cast_type", "-1"},
    {'_', "spatial_dim", "2"},
    {'g', "group_count", "1"},
    {'F', "forw", "0"},
    {'m', "mode", "conv"},
    {'z', "pad_mode", "default"},
    {'b', "bias", "0"},
    {'r', "pad_val", "0"},
    {'Z', "tensor_vect", "0"},
    {'L', "vector_length", "1"},
    {'M', "math_type", "1"},
    {'i', "iter"},
    {'V', "verify"},
    {'C', "verification_cache"},
    {'t', "time"},
    {'w', "wall"},
    {'s', "search"},
    {'P', "printconv"},
    {'o', "dump_output"},
    {'d', "in_data"},
    {'e', "weights"},
    {'a', "in_bias"},
    {'D', "dout_data"},
    {'S', "solution"},
    {'G', "gpualloc"},
    {0},
};

static const driver_flag *find_driver_flag(const driver_flag *flags, const char *word) {
    for (const driver_flag *flag = flags; word[0] == '-' && flag->letter; flag++)
        if (word[1] == '-' ? strcmp(word + 2, flag->name) == 0 : word[1] == flag->letter && !word[2]) return flag;
    return NULL;
}

/* "1.000000" is "1". */
static bool is_same_setting(const char *given, const char *fallback) {
    const size_t length = strlen(fallback);
    if (strncmp(given, fallback, length) != 0) return false;
    return !given[length] || (given[length] == '.' && !given[length + 1 + strspn(given + length + 1, "0")]);
}

tw_status read_driver_line(const driver_flag *flags, const char *fixed, cli_words given, driver_line line,
                           cli_words *others) {
    for (const driver_flag *flag = flags; flag->letter; flag++) line[(int)flag->letter] = flag->fallback;
    for (int at = 1; at < given.count; at++) {
        const char *word = given.items[at];
        const driver_flag *flag = find_driver_flag(flags, word);
        if (!flag && word[0] == '-' && word[1] != '-') return fail("there is no flag %s", word);
        if (flag && at + 1 == given.count) return fail("%s needs a value", word);
        if (flag)
            line[(int)flag->letter] = given.items[++at];
        else
            add_word(others, word);
    }
    for (const driver_flag *flag = flags; flag->letter; flag++)
        if (strchr(fixed, flag->letter) && !is_same_setting(line[(int)flag->letter], flag->fallback))
            return set_failure("--%s %s has no counterpart here", flag->name, line[(int)flag->letter]), NO_COUNTERPART;
    return TW_OK;
}

tw_status read_integers(const driver_line line, const char *letters, int64_t least, int64_t *integers) {
    for (const cli_field integer_field = {.kind = INTEGER, .least = least}; *letters; letters++) {
        cli_value parsed;
        if (parse_value(&integer_field, line[(int)*letters], &parsed))
            return fail("-%c: %s", *letters, failure_message(BAD_INPUT));
        if (parsed.integer > INT32_MAX) return fail("-%c: %s does not fit in 32 bits", *letters, parsed.text);
        *integers++ = parsed.integer;
    }
    return TW_OK;
}

enum { SIZE, FILTER, STRIDE, PAD, DILATION, OUTPUT_PADDING, PER_AXIS_COUNT };
enum { FORWARD, DATA_GRADIENT, FILTER_GRADIENT }; /* the bits of -F */

/* The driver heeds a padding mode only where dilation changes nothing, and its "same" rounds down on both sides. */
static tw_status apply_pad_mode(const char *mode, int rank, int64_t axes[][TW_MAX_SPATIAL_RANK]) {
    if (!is_spelling_of(mode, "default|same|valid")) return fail("-z: '%s' is not default, same or valid", mode);
    bool is_dilated = false, has_taps = false;
    for (int axis = 0; axis < rank; axis++) is_dilated |= axes[DILATION][axis] > 1, has_taps |= axes[FILTER][axis] > 1;
    if (is_spelling_of(mode, "default") || (is_dilated && has_taps)) return TW_OK;
    for (int axis = 0; axis < rank; axis++) {
        int64_t last_step = (axes[SIZE][axis] - 1) % axes[STRIDE][axis] + 1;
        axes[PAD][axis] = is_spelling_of(mode, "same") ? larger(axes[FILTER][axis] - last_step, 0) / 2 : 0;
    }
    return TW_OK;
}

static tw_status add_geometry(const driver_line line, bool is_transposed, int direction, cli_words *ours) {
    static const char *const names[] = {"size", "filter", "stride", "pad", "dilation", "output_padding"};
    static const char *const letters[] = {"!HW", "@yx", "#uv", "$pq", "^lj", "%YX"};
    static const char *const count_names[] = {"n", "c", "k", "groups"};
    int64_t rank = 0, counts[4] = {0}, axes[PER_AXIS_COUNT][TW_MAX_SPATIAL_RANK] = {0};
    TRY(read_integers(line, "_", 2, &rank));
    if (rank > 3) return fail("--spatial_dim is 2 or 3, not %s", line['_']);
    for (int i = 0; i < PER_AXIS_COUNT; i++)
        TRY(read_integers(line, letters[i] + 3 - rank, i != PAD && i != OUTPUT_PADDING, axes[i]));
    if (!is_transposed) TRY(apply_pad_mode(line['z'], (int)rank, axes));

    /* The gradients of a transposed convolution belong to the forward one that goes from its output to its input. */
    bool is_reversed = is_transposed && direction != FORWARD;
    for (int axis = 0; is_reversed && axis < rank; axis++)
        axes[SIZE][axis] += (axes[SIZE][axis] - 1) * (axes[STRIDE][axis] - 1) +
                            (axes[FILTER][axis] - 1) * axes[DILATION][axis] + axes[OUTPUT_PADDING][axis] -
                            2 * axes[PAD][axis];
    for (int i = 0; i < PER_AXIS_COUNT; i++)
        if (i != OUTPUT_PADDING || (is_transposed && !is_reversed)) add_flag(ours, names[i], axes[i], (int)rank);

    TRY(read_integers(line, is_reversed ? "nkcg" : "nckg", 0, counts));
    counts[3] = larger(counts[3], 1);
    for (int i = 0; i < COUNT(count_names); i++) add_flag(ours, count_names[i], &counts[i], 1);
    return TW_OK;
}

static tw_status add_direction(const driver_line line, int direction, cli_words *ours) {
    static const struct {
        const char *kind, *layouts; /* the flags that give those of our x, w and out */
    } directions[][3] = {
        {{"forward", "IfO"}, {"data_gradient", "OfI"}, {"filter_gradient", "IOf"}},
        {{"transposed", "IfO"}, {"forward", "OfI"}, {"filter_gradient", "OIf"}},
    };
    static const char *const layout_flags[] = {"--layout", "--w-layout", "--out-layout"};
    bool is_transposed = is_spelling_of(line['m'], "trans");
    if (!is_transposed && !is_spelling_of(line['m'], "conv")) return fail("-m: '%s' is not conv or trans", line['m']);
    add_word(ours, keep_text("--kind=%s", directions[is_transposed][direction].kind));
    for (int i = 0; i < COUNT(layout_flags); i++)
        add_word(ours, keep_text("%s=%s", layout_flags[i], line[(int)directions[is_transposed][direction].layouts[i]]));
    return add_geometry(line, is_transposed, direction, ours);
}

static const char *const commands[] = {"conv|convfp32", "convfp16", "convbfp16", "convint8",
                                       "convfp8",       "convbfp8", NULL};
static const cli_field command_field = {.kind = CHOICE, .choices = commands};

bool is_miopen_operation(const char *name) {
    return is_miopen_layer(name) || parse_value(&command_field, name, &(cli_value){0}) == TW_OK;
}

tw_status translate_miopen(cli_words given, cli_words *ours) {
    static const char *const dtypes[] = {"f32", "f16", "bf16", "i8", "f8e4m3", "f8e5m2"};
    static const char *const direction_names[] = {"fwd", "bwd", "wrw"};
    cli_value command;
    driver_line line = {0};
    cli_words others = {0};
    int64_t directions, has_bias, is_pedantic;
    if (given.count && is_miopen_layer(given.items[0])) return translate_miopen_layer(given, ours);
    TRY(parse_value(&command_field, given.count ? given.items[0] : "", &command));
    TRY(read_driver_line(driver_flags, "URTrZL", given, line, &others));
    TRY(read_integers(line, "F", 0, &directions));
    TRY(read_integers(line, "b", 0, &has_bias));
    TRY(read_integers(line, "M", 0, &is_pedantic));
    const char *dtype = command.integer == 0 && !is_pedantic ? "tf32" : dtypes[command.integer];
    if (directions > 7)
        return fail("-F: %s is not a sum of 1 (forward), 2 (data gradient) and 4 (filter gradient)", line['F']);

    for (int direction = FORWARD; direction <= FILTER_GRADIENT; direction++) {
        if (directions != 0 && !(directions >> direction & 1)) continue;
        add_word(ours, "conv");
        add_word(ours, keep_text("--dtype=%s", dtype));
        if (directions != 1 << direction) add_word(ours, keep_text("--name=%s", direction_names[direction]));
        TRY(add_direction(line, direction, ours));
        if (has_bias && direction == FORWARD) add_word(ours, "--epilogue=acc + bias");
        for (int i = 0; i < others.count; i++) add_word(ours, others.items[i]);
        ours++;
    }
    return TW_OK;
}
