/* Copying a matrix without changing its type: by runs, by transposed squares, or element by element. */

typedef struct byte_matrix {
    char *data;
    int64_t row_step, column_step; /* bytes */
} byte_matrix;

TW_INLINE char *element(byte_matrix matrix, int64_t row, int64_t column) {
    return matrix.data + row * matrix.row_step + column * matrix.column_step;
}

/* Runs are mostly too short to pay for a call of memcpy. The last vector overlaps the one before it. */
TW_INLINE void move_runs(int64_t rows, int64_t bytes, byte_matrix to, byte_matrix from) {
    for (int64_t i = 0; i < rows; i++) {
        char *target = element(to, i, 0);
        const char *source = element(from, i, 0);
        if (bytes >= 16 && bytes < TW_VECTOR_BYTES) { /* a narrow group's channels */
            for (int64_t at = 0; at < bytes - 16; at += 16) memcpy(target + at, source + at, 16);
            memcpy(target + bytes - 16, source + bytes - 16, 16);
            continue;
        }
        if (bytes < TW_VECTOR_BYTES) {
            memcpy(target, source, (size_t)bytes);
            continue;
        }
        int64_t last = bytes - TW_VECTOR_BYTES;
        for (int64_t at = 0; at < last; at += TW_VECTOR_BYTES) tw_store(target + at, tw_load(source + at));
        tw_store(target + last, tw_load(source + last));
    }
}

/* Every element of a row is the same four bytes. */
TW_INLINE void fill_words(int64_t rows, int64_t columns, byte_matrix to, byte_matrix from) {
    for (int64_t i = 0; i < rows; i++) {
        uint32_t word = 0;
        memcpy(&word, element(from, i, 0), sizeof word);
        tw_f32s words = (tw_f32s)(word + (tw_u32s){0});
        int64_t j = 0;
        for (; j + TW_LANES <= columns; j += TW_LANES) tw_store(element(to, i, j), words);
        if (j < columns) tw_store_part(element(to, i, j), words, (int)(columns - j));
    }
}

TW_INLINE void move_elements(int64_t rows, int64_t columns, const int bytes, byte_matrix to, byte_matrix from) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) memcpy(element(to, i, j), element(from, i, j), (size_t)bytes);
}

/* ---- Transposing squares of 16 bytes a side: log2(side) perfect shuffles of the lines ---- */

typedef uint8_t line __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (line){__VA_ARGS__})
#endif

/* Where byte i comes from when elements of n bytes alternate between two lines, starting at byte `first` of each. */
#define ZIP_1(i, n, first) ((first) + (i) / (2 * (n)) * (n) + (i) % (n) + (i) / (n) % 2 * 16)
#define ZIP_4(i, ...) \
    ZIP_1(i, __VA_ARGS__), ZIP_1((i) + 1, __VA_ARGS__), ZIP_1((i) + 2, __VA_ARGS__), ZIP_1((i) + 3, __VA_ARGS__)
#define ZIP_16(...) ZIP_4(0, __VA_ARGS__), ZIP_4(4, __VA_ARGS__), ZIP_4(8, __VA_ARGS__), ZIP_4(12, __VA_ARGS__)
#define ZIP(a, b, n, is_high) ((is_high) ? SHUFFLE(a, b, ZIP_16(n, 8)) : SHUFFLE(a, b, ZIP_16(n, 0)))

TW_INLINE line zip(line a, line b, const int bytes, const bool is_high) {
    switch (bytes) {
    case 1: return ZIP(a, b, 1, is_high);
    case 2: return ZIP(a, b, 2, is_high);
    case 4: return ZIP(a, b, 4, is_high);
    default: return ZIP(a, b, 8, is_high);
    }
}

TW_INLINE void transpose_square(char *to, int64_t to_step, const char *from, int64_t from_step, const int bytes) {
    const int side = 16 / bytes;
    line lines[16], zipped[16];
    TW_UNROLL
    for (int i = 0; i < side; i++) memcpy(&lines[i], from + i * from_step, 16);
    TW_UNROLL
    for (int round = 0; round < __builtin_ctz((unsigned)side); round++) {
        TW_UNROLL
        for (int i = 0; i < side; i++) zipped[i] = zip(lines[i / 2], lines[i / 2 + side / 2], bytes, i % 2);
        TW_UNROLL
        for (int i = 0; i < side; i++) lines[i] = zipped[i];
    }
    TW_UNROLL
    for (int i = 0; i < side; i++) memcpy(to + i * to_step, &lines[i], 16);
}

#if defined(TW_CPU_AVX2) || defined(TW_CPU_AVX512)
#define HAS_DOUBLE_SQUARE 1

/* Two squares of words side by side. The loads join their halves, which leaves only shuffles within a half. */
TW_INLINE void transpose_double_square(char *to, int64_t to_step, const char *from, int64_t from_step) {
    __m256 lines[4];
    TW_UNROLL
    for (int i = 0; i < 4; i++) {
        __m128 low = _mm_loadu_ps((const float *)(from + i * from_step));
        __m128 high = _mm_loadu_ps((const float *)(from + (i + 4) * from_step));
        lines[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1);
    }
    __m256 low_01 = _mm256_unpacklo_ps(lines[0], lines[1]), high_01 = _mm256_unpackhi_ps(lines[0], lines[1]);
    __m256 low_23 = _mm256_unpacklo_ps(lines[2], lines[3]), high_23 = _mm256_unpackhi_ps(lines[2], lines[3]);
    _mm256_storeu_ps((float *)to, _mm256_shuffle_ps(low_01, low_23, 0x44));
    _mm256_storeu_ps((float *)(to + to_step), _mm256_shuffle_ps(low_01, low_23, 0xee));
    _mm256_storeu_ps((float *)(to + 2 * to_step), _mm256_shuffle_ps(high_01, high_23, 0x44));
    _mm256_storeu_ps((float *)(to + 3 * to_step), _mm256_shuffle_ps(high_01, high_23, 0xee));
}
#else
#define HAS_DOUBLE_SQUARE 0
#define transpose_double_square(...) (void)0
#endif

/* `to` is contiguous along its rows and `from` along its columns. A ragged edge repeats part of a square. */
TW_INLINE void transpose(int64_t rows, int64_t columns, const int bytes, byte_matrix to, byte_matrix from) {
    const bool is_double = HAS_DOUBLE_SQUARE && bytes == 4;
    const int height = 16 / bytes, width = is_double ? 2 * height : height;
    if (rows < height || columns < width) {
        move_elements(rows, columns, bytes, to, from);
        return;
    }
    /* Bands of one cache line of `to`, so that each line on either side is used whole before it is evicted. */
    const int band = TW_CACHE_LINE / bytes;
    for (int64_t first = 0; first < columns; first += band) {
        int64_t end = tw_min(first + band, columns);
        for (int64_t next_row = 0; next_row < rows; next_row += height) {
            int64_t i = tw_min(next_row, rows - height);
            for (int64_t next_column = first; next_column < end; next_column += width) {
                int64_t j = tw_min(next_column, columns - width);
                if (is_double)
                    transpose_double_square(element(to, i, j), to.row_step, element(from, i, j), from.column_step);
                else
                    transpose_square(element(to, i, j), to.row_step, element(from, i, j), from.column_step, bytes);
            }
        }
    }
}

TW_INLINE void move_sized(int64_t rows, int64_t columns, const int bytes, byte_matrix to, byte_matrix from) {
    if (to.column_step == bytes && from.column_step == 0 && bytes == 4)
        fill_words(rows, columns, to, from);
    else if (to.column_step == bytes && from.row_step == bytes)
        transpose(rows, columns, bytes, (byte_matrix){to.data, to.row_step, bytes},
                  (byte_matrix){from.data, bytes, from.column_step});
    else
        move_elements(rows, columns, bytes, to, from);
}

static void move(int64_t rows, int64_t columns, int bytes, const tw_matrix *to, const tw_matrix *from) {
    byte_matrix target = {to->data, to->row_stride * bytes, to->column_stride * bytes};
    byte_matrix source = {from->data, from->row_stride * bytes, from->column_stride * bytes};
    if (to->column_stride == 1 && from->column_stride == 1) {
        move_runs(rows, columns * bytes, target, source);
        return;
    }
    switch (bytes) {
    case 1: move_sized(rows, columns, 1, target, source); break;
    case 2: move_sized(rows, columns, 2, target, source); break;
    case 4: move_sized(rows, columns, 4, target, source); break;
    default: move_sized(rows, columns, 8, target, source); break;
    }
}

/* Memory delivers several long streams fastest, so this reads a band of lines side by side, each continuing one of the
 * band before. */
static void transpose_runs(int64_t rows, int64_t columns, char *to, int64_t to_step, const char *from,
                           int64_t from_step) {
    enum { BAND = 8 };
    const int64_t run_bytes = TW_VECTOR_BYTES * TW_VECTOR_REGISTERS / 8;
    const int64_t bands = tw_ceil_div(columns, BAND), is_continuous = from_step <= 2 * rows * run_bytes;
    for (int64_t band = 0; band < bands; band++) {
        const int64_t first = is_continuous ? band : band * BAND, spacing = is_continuous ? bands : 1;
        const int64_t end = tw_min(first + BAND * spacing, columns);
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = first; j < end; j += spacing) {
                TW_UNROLL
                for (int64_t at = 0; at < run_bytes; at += TW_VECTOR_BYTES)
                    tw_store(to + i * to_step + j * run_bytes + at, tw_load(from + j * from_step + i * run_bytes + at));
            }
    }
}
