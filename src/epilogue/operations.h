/* The table of operations, which parsing, printing and evaluating share. */
#ifndef TW_EPILOGUE_OPERATIONS_H
#define TW_EPILOGUE_OPERATIONS_H

#include "epilogue/epilogue.h"

enum { TW_OPERATION_COUNT = TW_OP_SCALED + 1 };

typedef enum tw_precedence { TW_SUM = 1, TW_PRODUCT, TW_SIGN, TW_ATOM } tw_precedence;

typedef struct tw_operation_info {
    const char *spelling; /* an operator's symbol, or with TW_ATOM a function's name; NULL for a leaf */
    tw_precedence precedence;
    int arity;
    const char *device_function; /* NULL if C has the operator */
    int cost;                    /* instructions on a GPU */
} tw_operation_info;

extern const tw_operation_info tw_operations[TW_OPERATION_COUNT];

#endif
