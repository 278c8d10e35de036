/* Every operator that has a schema, tw_NAME_schema. The includer defines OPERATOR. */
OPERATOR(gemm)
OPERATOR(conv)
OPERATOR(ssd)
OPERATOR(reduce)
OPERATOR(permute)
OPERATOR(softmax)
OPERATOR(softmax_backward)
