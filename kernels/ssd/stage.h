/* What the roles of ssd.c share: who does what, and what a stage holds. */
#ifndef TW_SSD_STAGE_H
#define TW_SSD_STAGE_H

#include "ssd/work.h"
#include "tile/fragment.h"
#include "tile/relay.h"

enum { COPY_WAVE, STORE_WAVE, FIRST_TABLE_WAVE, TABLE_WAVES = 2 };
enum { TEAM_WAVES = 4, TEAM_THREADS = TEAM_WAVES * TW_WAVE_SIZE, TEAM_ROWS = 64 };
enum { LOAD, MIX, SCAN = SUMMARIZES ? 1 : 2, STORE };
enum { CHUNK_FRAGMENTS = CHUNK / TW_FRAGMENT, STATE_FRAGMENTS = STATE_SIZE / TW_FRAGMENT };

/* Two of the largest states take half the block's registers, and every role must do with few. */
enum { IS_CRAMPED = TEAMS * STATE_SIZE > 256 };

enum { LOAD_WAVES = 2, SCAN_WAVES = TEAMS * TEAM_WAVES }; /* that handle one stage */
TW_CONSTANT tw_relay_shape RELAY = {SUMMARIZES ? 2 : 4,
                                    {LOAD_WAVES, SUMMARIZES ? (int)SCAN_WAVES : (int)TEAM_WAVES, SCAN_WAVES, 1}};

/* Teams have a head each, or else share one and have 64 of its channels each. */
TW_DEVICE work team_work(work w, int team) {
    if (HEADS > 1) w.head += team;
    if (HEADS == 1) w.channel += team * TEAM_ROWS;
    return w;
}

TW_DEVICE tw_window team_window(tw_window window, int team) {
    window.offset += team * tw_layout_bytes(window.layout);
    return window;
}

TW_DEVICE tw_tile mixing_in(tw_shared stage, int head) {
    const tw_layout layout = {CHUNK, CHUNK, 2, 128, false};
    return tw_tile_at(layout, stage + MIXING_OFFSET + head * tw_layout_bytes(layout));
}

TW_DEVICE tw_shared table_in(tw_shared stage, int head, int table) {
    return stage + TABLES_OFFSET + (head * TABLES + table) * TABLE_BYTES;
}

/* The matrix unit goes first at the shared memory, so a read that is issued during a product takes several times as
 * long. Roles therefore read all that they can before they start one. */
TW_DEVICE void read_table(tw_shared table, tw_bytes *entries) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) entries[k] = tw_read_columns(table, k);
}

TW_DEVICE float table_entry(tw_shared table, int token) {
    return tw_unpack(TW_F32, tw_read_shared(tw_column_entry(table, token), 4), 0);
}

#endif
