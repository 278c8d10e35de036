/* A user's kernel as an operator, with a single instance. */
#ifndef TW_OPS_CUSTOM_H
#define TW_OPS_CUSTOM_H

#include "jit/prelude.h"
#include "plan/operator.h"

#include <tilewave/kernel.h>

/* A run's buffers are the tensors, then the tables. Its one variable is the grid, with zero for the planned one. */
enum { TW_VARIABLE_BLOCKS };

/* The numbers of a product's tensors, or TW_NO_TENSOR. */
enum { TW_NO_TENSOR = -1 };

typedef struct tw_custom_product {
    tw_kernel_product spec;
    int a, b, out;
} tw_custom_product;

/* All of it lives in the task's arena. Of the problem's arrays, `tensors` and `products` are replaced by those below.
 */
typedef struct tw_custom {
    tw_kernel_problem problem;
    const char *name;
    tw_access tensors[TW_MAX_KERNEL_TENSORS];
    bool is_window[TW_MAX_KERNEL_TENSORS];
    tw_custom_product products[TW_MAX_KERNEL_PRODUCTS];
} tw_custom;

extern const tw_operator tw_custom_operator;

tw_status tw_custom_task(const void *theirs, tw_task *task);

/* Opens the prelude, and binds the products with their windows, scratch tiles, ring and schedule. `blocks` gets the
 * schedule's grid, if there is one. */
tw_status tw_custom_bind_products(const tw_task *task, tw_program *program, tw_kernel_spec kernel, tw_prelude *prelude,
                                  tw_term *blocks);

/* What any kernel has in shared memory: it comes first, as the ring takes what is left. */
void tw_custom_open(const tw_custom *custom, tw_program *program, const tw_kernel_spec *kernel, tw_prelude *prelude);

#endif
