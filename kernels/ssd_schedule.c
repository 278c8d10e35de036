/* Lists the pieces (ssd/piece.h) of packed sequences, whose lengths only the device knows. One wave does it all.
 *
 * Sequences of at most `most_recurrent` tokens get none: ssd_recurrent.c takes them. Valid offsets fit the lists.
 * Overlapping ones may not, and then lose pieces or share carries, but nothing lies out of bounds. */
#include "ssd/piece.h"

/* Gives each lane `count` places from `*total` on, and returns its first. The total stops at `most`. */
TW_DEVICE int take_places(int count, int *total, int most) {
    int through = *total + tw_running_count(count);
    *total = tw_least((int)tw_shuffle((tw_u32)through, TW_WAVE_SIZE - 1), most);
    return through - count;
}

TW_KERNEL(ssd_schedule) {
    tw_follow_predecessor();
    int pieces = 0, carries = 0;
    for (int first = 0; first < args->sequences; first += TW_WAVE_SIZE) {
        int sequence = first + tw_lane();
        token_range tokens = tokens_of(args, sequence);
        int length = sequence < args->sequences ? (int)(tokens.end - tokens.begin) : 0;
        int parts = length > args->most_recurrent ? parts_of(args, length) : 0, own_carries = parts > 1 ? parts : 0;
        int first_piece = take_places(parts, &pieces, args->most_pieces);
        int first_carry = take_places(own_carries, &carries, args->most_carries);
        for (int part = 0; part < parts; part++) {
            piece cut =
                cut_piece(sequence, tokens, part, parts, tw_least(first_carry, args->most_carries - own_carries));
            if (first_piece + part < args->most_pieces) listed_pieces(args, false)[first_piece + part] = cut;
            if (own_carries && first_carry + part < args->most_carries)
                listed_pieces(args, true)[first_carry + part] = cut;
        }
    }
    if (tw_lane() > 0) return;
    ((piece_counts *)args->pieces)->counts[0] = pieces;
    ((piece_counts *)args->pieces)->counts[1] = carries;
}
