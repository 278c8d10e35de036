/* Dropout's random bits: a hash of the seed and a weight's place, so that any tiling, the gradient and the host all
 * draw the same. Queries and keys count within their sequence. The host includes this too, with its own TW_DEVICE. */
#ifndef TW_ATTENTION_DROPOUT_H
#define TW_ATTENTION_DROPOUT_H

/* MurmurHash3's finaliser. */
TW_DEVICE unsigned scramble(unsigned x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

/* `head` is sequence * heads + head. */
TW_DEVICE unsigned hash_of_query(unsigned long long seed, unsigned head, unsigned query) {
    return scramble(scramble(scramble(scramble((unsigned)seed) + (unsigned)(seed >> 32)) + head) + query);
}

TW_DEVICE unsigned hash_of_weight(unsigned of_query, unsigned key) { return scramble(of_query + key * 0x9e3779b9u); }

#endif
