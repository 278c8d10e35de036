/* The second launch of attention/survey.h: joins a sequence's HULLS. A wave takes one bound. */
#include "attention/survey.h"

TW_KERNEL(attention_hull) {
    const tw_index to[2] = {tw_block(), tw_wave()};
    int bound = -NO_BOUND;
    tw_follow_predecessor();
    for (int band = tw_lane(); band < args->bands; band += TW_WAVE_SIZE) {
        const tw_index at[3] = {to[0], band, to[1]};
        bound = tw_most(bound, (int)tw_read_integer(args, HULLS, at));
    }
    bound = wave_greatest(bound);
    if (tw_lane() == 0) tw_write(args, HULL, to, bound);
}
