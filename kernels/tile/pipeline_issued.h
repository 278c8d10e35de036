/* The pipeline where sums lie in tensor memory. One more wave, TW_ISSUER, runs the math crew's code, and the two share
 * it out: the issuer takes the steps, and the crew what follows a tile. They pass buffers of sums round TW_SUMS_RING,
 * so one tile's epilogue hides behind the next one's steps. Of a pair of blocks, only the leader's issuer has work. */
#ifndef TW_TILE_PIPELINE_ISSUED_H
#define TW_TILE_PIPELINE_ISSUED_H

typedef struct {
    tw_values values;
    tw_cursor stages, filling; /* the issuer's */
    tw_cursor draining;        /* the crew's */
    bool is_issuer, issues;
} tw_pipeline;

TW_DEVICE void tw_open_pipeline(const tw_args *args, tw_pipeline *pipeline) {
    tw_open_undefined(TW_PIPELINE_SUMS, &pipeline->values, tw_wave());
    pipeline->stages = tw_consumer(TW_PIPELINE_RING, TW_ISSUER);
    pipeline->filling = tw_producer(TW_SUMS_RING, TW_ISSUER);
    pipeline->draining = tw_consumer(TW_SUMS_RING, TW_PIPELINE_CREW);
    pipeline->is_issuer = tw_is_among(TW_ISSUER, 1);
    pipeline->issues = pipeline->is_issuer && tw_leads_pair();
}

TW_DEVICE void tw_begin_tile(const tw_args *args, tw_pipeline *pipeline, tw_work work) {
    tw_follow_predecessor();
    if (pipeline->issues) tw_enter(&pipeline->filling);
    if (!pipeline->is_issuer) tw_prefetch_epilogue(args, TW_PIPELINE_SUMS, &pipeline->values, work.origin, 0);
}

TW_DEVICE tw_shared tw_begin_step(tw_pipeline *pipeline, int step) {
    return pipeline->issues ? tw_enter(&pipeline->stages) : 0;
}

TW_DEVICE void tw_multiply_step(tw_pipeline *pipeline, tw_operand a, tw_operand b, bool accumulate) {
    if (pipeline->issues) tw_issue(TW_PIPELINE_PRODUCT, tw_slot(&pipeline->filling), a, b, accumulate);
}

TW_DEVICE void tw_end_step(const tw_args *args, tw_pipeline *pipeline, tw_work work, int step) {
    if (pipeline->issues) tw_leave(&pipeline->stages);
}

/* The buffer is free again as soon as the sums are in registers. */
TW_DEVICE bool tw_end_tile(const tw_args *args, tw_pipeline *pipeline, tw_work work) {
    if (pipeline->issues) tw_leave(&pipeline->filling);
    if (pipeline->is_issuer) return false;
    tw_enter(&pipeline->draining);
    tw_take_buffer(TW_PIPELINE_SUMS, &pipeline->values, tw_slot(&pipeline->draining));
    tw_leave(&pipeline->draining);
    return TILING.split == TW_WHOLE_TILES || work.parts == 1 ||
           tw_add_split_parts(TW_PIPELINE_SUMS, &pipeline->values, work, args->partials, args->counters);
}

TW_DEVICE void tw_store_tile(const tw_args *args, tw_pipeline *pipeline, tw_work work) {
    tw_store(args, TW_PIPELINE_OUT, TW_PIPELINE_SUMS, &pipeline->values, work.origin);
}

TW_DEVICE void tw_close_pipeline(const tw_args *args, tw_pipeline *pipeline) {}

#endif
