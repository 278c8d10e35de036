#include "jit/pack.h"

#include "jit/embedded.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "tilewave pack\n"

enum { ALIGNMENT = 16 };

/* A pack is this, two strings, and cache entries that each start at a multiple of 16 bytes. Every release keeps the
 * fields up to `version`, so that it can tell a pack of another from a damaged one. */
typedef struct pack_header {
    char magic[16];
    char checksum[64]; /* of all that follows it */
    uint64_t bytes;
    char version[24];
    char kernel_files[64]; /* their digest, which tells apart builds of one version */
    uint32_t count, processors_bytes, tuning_bytes, unused;
} pack_header;

bool tw_is_pack(const char *bytes, size_t size) {
    return size >= sizeof MAGIC && memcmp(bytes, MAGIC, sizeof MAGIC) == 0;
}

static tw_digest checksum_of(const char *bytes, size_t size) {
    return tw_sha256(bytes + offsetof(pack_header, bytes), size - offsetof(pack_header, bytes));
}

static size_t gap_after(size_t offset) { return (0 - offset) % ALIGNMENT; }

/* A packed kernel starts with its key. */
static int by_key(const void *a, const void *b) {
    return strcmp(((const tw_digest *)a)->hex, ((const tw_digest *)b)->hex);
}

void tw_pack_encode(tw_pack *pack, tw_text *file) {
    pack_header header = {MAGIC, .processors_bytes = (uint32_t)strlen(pack->processors) + 1,
                          .tuning_bytes = (uint32_t)strlen(pack->tuning_records) + 1};
    snprintf(header.version, sizeof header.version, "%s", tw_version());
    memcpy(header.kernel_files, tw_embedded_digest, sizeof header.kernel_files);
    tw_text_append(file, (const char *)&header, sizeof header);
    tw_text_append(file, pack->processors, header.processors_bytes);
    tw_text_append(file, pack->tuning_records, header.tuning_bytes);
    if (pack->count) qsort(pack->kernels, (size_t)pack->count, sizeof *pack->kernels, by_key);
    for (int i = 0; i < pack->count; i++) {
        if (i && by_key(&pack->kernels[i - 1], &pack->kernels[i]) == 0) continue;
        tw_text_append(file, (const char[ALIGNMENT]){0}, gap_after(file->length));
        tw_cache_encode(&pack->kernels[i].key, &pack->kernels[i].binary, file);
        header.count++;
    }
    if (file->arena->status != TW_OK) return;
    header.bytes = file->length;
    memcpy(file->bytes, &header, sizeof header);
    tw_digest checksum = checksum_of(file->bytes, file->length);
    memcpy(file->bytes + offsetof(pack_header, checksum), checksum.hex, sizeof header.checksum);
}

static tw_status check_header(const char *bytes, size_t size, pack_header *header) {
    if (!tw_is_pack(bytes, size)) return tw_fail(TW_INVALID_ARGUMENT, "is not a kernel pack");
    if (size < sizeof *header) return tw_fail(TW_INVALID_ARGUMENT, "is damaged: it has only %zu bytes", size);
    memcpy(header, bytes, sizeof *header);
    if (header->bytes != size)
        return tw_fail(TW_INVALID_ARGUMENT, "is damaged: it has %zu bytes, and should have %llu", size,
                       (unsigned long long)header->bytes);
    tw_digest checksum = checksum_of(bytes, size);
    if (memcmp(header->checksum, checksum.hex, sizeof header->checksum) != 0)
        return tw_fail(TW_INVALID_ARGUMENT, "is damaged: its checksum is wrong");
    if (strncmp(header->version, tw_version(), sizeof header->version) != 0 ||
        memcmp(header->kernel_files, tw_embedded_digest, sizeof header->kernel_files) != 0)
        return tw_fail(TW_UNSUPPORTED,
                       "is from another release, %.24s (kernels %.8s), and this is Tilewave %s (kernels %.8s); make it "
                       "again with `tilewave compile --pack`",
                       header->version, header->kernel_files, tw_version(), tw_embedded_digest);
    return TW_OK;
}

tw_status tw_pack_decode(const char *bytes, size_t size, tw_arena *arena, tw_pack *pack) {
    pack_header header;
    TW_TRY(check_header(bytes, size, &header));
    size_t records = sizeof header + header.processors_bytes, at = records + header.tuning_bytes;
    bool is_sound = at <= size && header.count <= size / ALIGNMENT && header.processors_bytes && header.tuning_bytes &&
                    !bytes[records - 1] && !bytes[at - 1];
    if (is_sound) {
        *pack = (tw_pack){.processors = bytes + sizeof header,
                          .tuning_records = bytes + records,
                          .kernels = TW_NEW(arena, tw_packed_kernel, header.count),
                          .count = (int)header.count};
        if (!pack->kernels) return tw_fail(arena->status, "does not fit in the host's memory");
    }
    for (int i = 0; is_sound && i < pack->count; i++) {
        at += gap_after(at);
        tw_packed_kernel *kernel = &pack->kernels[i];
        size_t length = at < size ? tw_cache_decode(bytes + at, size - at, &kernel->key, &kernel->binary) : 0;
        is_sound = length > 0;
        at += length;
    }
    return is_sound ? TW_OK : tw_fail(TW_INVALID_ARGUMENT, "is damaged: its parts do not add up");
}

const tw_binary *tw_pack_find(const tw_pack *pack, const tw_digest *key) {
    for (; pack; pack = pack->next) {
        const tw_packed_kernel *found = bsearch(key, pack->kernels, (size_t)pack->count, sizeof *found, by_key);
        if (found) return &found->binary;
    }
    return NULL;
}
